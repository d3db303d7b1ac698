// Keeps a page fresh, and adds what HTML lacks. Every page can be read and used without this.
"use strict";

const TYPING_MS = 250;
const PATIENCE_MS = 15000;
const CLOCKS = {
  time: { hour: "numeric", minute: "2-digit" },
  day: { weekday: "short", hour: "numeric", minute: "2-digit" },
  date: { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" },
};

const live = document.getElementById("live");
const stale = document.getElementById("stale");
let everyMs = 1000 * document.body.dataset.refresh;
let updatedAt = new Date();
let paused = false;
let timer, underWay;

function showLocalTimes(root) {
  const full = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });
  const clocks = {};
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    if (!isNaN(date)) time.title = full.format(date);
  }
  for (const each of root.querySelectorAll("[data-clock]")) {
    const form = each.dataset.form ?? "date";
    clocks[form] ??= new Intl.DateTimeFormat([], CLOCKS[form]);
    const date = new Date(each.dataset.clock);
    if (!isNaN(date)) each.textContent = clocks[form].format(date);
  }
}

function sayStale(why) {
  const text = why ? `This is as it stood at ${updatedAt.toLocaleTimeString()}. ${why}` : "";
  if (stale.textContent !== text) stale.textContent = text;
  live.textContent = paused ? "Resume" : why ? "Stale" : "Live";
  live.classList.toggle("off", Boolean(why));
}

// Only what differs is changed, so scroll and focus stay. Forms and open logs are the reader's own.
function show(page) {
  showLocalTimes(page);
  document.title = page.title;
  everyMs = 1000 * page.body.dataset.refresh;
  for (const part of document.querySelectorAll("[data-live]")) {
    Idiomorph.morph(part, page.getElementById(part.id), {
      callbacks: {
        beforeNodeMorphed: (old) => !(old instanceof HTMLFormElement),
        beforeAttributeUpdated: (name) => name !== "open",
      },
    });
  }
}

async function refresh() {
  clearTimeout(timer);
  underWay?.abort();
  const own = (underWay = new AbortController());
  try {
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const reply = await fetch(location.href, { headers: { Accept: "text/html" }, signal });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if ("error" in document.body.dataset) {
      if (![429, 503].includes(reply.status)) location.reload();
    } else if (reply.ok && page.getElementById("main")) {
      show(page);
      updatedAt = new Date();
      sayStale(paused ? "Updates are stopped." : "");
    } else if (reply.ok || reply.status === 401) {
      sayStale("Your sign-in has expired. Reload the page to sign in again.");
      paused = true;
    } else {
      sayStale(page.getElementById("problem")?.textContent ?? `The answer was ${reply.status}.`);
    }
  } catch {
    if (own.signal.aborted) return;
    sayStale("podyard does not answer. Trying again.");
  }
  document.body.classList.remove("loading");
  wait();
}

function wait() {
  clearTimeout(timer);
  if (!everyMs || paused || document.hidden) return;
  timer = setTimeout(() => {
    // A change would take away text that is being selected.
    if (getSelection().isCollapsed || document.activeElement.matches("input")) return refresh();
    if (Date.now() - updatedAt > 3 * everyMs) sayStale("Updates wait while text is selected.");
    wait();
  }, everyMs);
}

function filter(form) {
  const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  history.replaceState(null, "", `?${new URLSearchParams(given.filter(([, value]) => value))}`);
  document.body.classList.add("loading");
  refresh();
}

let typing;
document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("[data-instant]")) return;
  clearTimeout(typing);
  typing = setTimeout(() => filter(form), TYPING_MS);
});

document.addEventListener("submit", (event) => {
  document.body.classList.add("loading");
  if (!event.target.matches("[data-instant]")) return;
  event.preventDefault();
  filter(event.target);
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const code = target.previousElementSibling;
  if (!navigator.clipboard) return getSelection().selectAllChildren(code); // as on plain HTTP
  await navigator.clipboard.writeText(code.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

live.addEventListener("click", () => {
  paused = !paused;
  if (!paused) return refresh();
  clearTimeout(timer);
  sayStale("Updates are stopped.");
});

document.addEventListener("visibilitychange", () => {
  if (everyMs && !paused && !document.hidden) refresh();
});
addEventListener("pageshow", () => document.body.classList.remove("loading"));

live.hidden = !everyMs || "error" in document.body.dataset;
document.getElementById("sign-out").hidden = !document.cookie.includes("podyard-signed-in=");
showLocalTimes(document);
wait();
