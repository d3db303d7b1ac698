"""Chromium does each page's main task, on one busy cluster with a leader and a standby."""

import csv
import re
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from podyard.sandbox.scratch import scratch_folder
from tests import console_scene
from tests.builders import pod_manifest
from tests.cluster.browsing import PREFIX, behind_proxy, check_accessible
from tests.cluster.launcher import Launcher
from tests.console_scene import MARKUP
from tests.groups import grant, to_get
from tests.job_steps import wait_job

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

PHONE = {"width": 375, "height": 700}
PAGES = ("", "jobs", "jobs/vision/pretrain", "schedule", "nodes", "nodes/gpu-3", "shares")
PAGES += ("usage", "fit")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def site(control_plane, _administrator, podyard_token, browser):
    control_plane.start_api()
    (kube := _administrator).wipe()
    with scratch_folder() as folder:
        kubeconfig = control_plane.write_kubeconfig(folder / "kubeconfig", token=podyard_token)
        with closing(Launcher(folder, kubeconfig)) as launcher:
            leader = launcher.run(**console_scene.SETTINGS).wait_scheduling()
            empty = {path: leader.request(f"/{path}") for path in (*PAGES, "system")}
            console_scene.fill(kube, leader)
            grant(kube, "reader", to_get("pods"), "user-1", "vision")
            token = control_plane.tokens["user-1"]
            yield SimpleNamespace(
                kube=kube, launcher=launcher, leader=leader, token=token, empty=empty
            )


@pytest.fixture(scope="module")
def _tab(browser, site):
    """One tab serves every test, since each new one starts a process."""
    with browser.new_context(base_url=site.leader.url, timezone_id="Asia/Tokyo") as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        tab = context.new_page()
        tab.on("console", lambda message: tab.errors.append(message.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        yield tab


@pytest.fixture
def page(_tab):
    """It must log no error, but for the statuses of replies that it is told to expect."""
    _tab.errors, _tab.expected = [], ()
    _tab.set_viewport_size({"width": 1100, "height": 600})
    _tab.emulate_media(color_scheme="light", reduced_motion="reduce")
    yield _tab
    assert [each for each in _tab.errors if not any(word in each for word in _tab.expected)] == []


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def names(page):
    return page.locator("table.jobs td.name")


def test_an_empty_cluster_says_what_would_fill_each_page(site):
    for path, words in {
        "": "No job is waiting",
        "jobs": "No job is running or waiting",
        "schedule": "The cluster has no nodes",
        "nodes": "The cluster has no nodes",
        "usage": "Nothing was used",
        "system": "are empty",
    }.items():
        assert (site.empty[path][0], words in site.empty[path][1]) == (200, True), path
    assert site.empty["nodes/gpu-3"][0] == 404


def test_the_overview_shows_use_warnings_shares_and_the_line(page):
    page.goto("/")
    expect(page.locator("#use")).to_contain_text("51 of 64")
    for words in (
        "1 node is not ready",
        "5 GPUs are stranded",
        "Maintenance begins",
        "GPUs are idle",
    ):
        expect(page.locator("#alerts")).to_contain_text(words)
    nlp = page.locator("#shares tr", has_text="nlp").locator("td.n")
    expect(nlp).to_contain_text(["20", "16", "4"])
    expect(names(page)).to_have_text(["vision/pretrain", "students/project"])
    check_accessible(page)


def test_jobs_are_filtered_and_sorted_by_keyboard_with_the_state_in_the_address(page):
    page.goto("/jobs?state=running")
    check_accessible(page)
    page.keyboard.press("/")
    page.keyboard.press("Tab")
    page.keyboard.type("nlp")
    expect(names(page)).to_have_count(3)
    page.locator("#sort-gpus").press("Enter")
    expect(page).to_have_url(re.compile(r"\?state=running&namespace=nlp&sort=-gpus$"))
    expect(names(page).first).to_have_text("nlp/finetune")
    page.get_by_role("searchbox", name="Name", exact=True).fill("nothing")
    expect(page.locator("#results")).to_contain_text("No job matches")
    page.reload()
    expect(page.get_by_role("searchbox", name="Name", exact=True)).to_have_value("nothing")


def test_a_waiting_job_says_why_and_until_when_and_gives_its_commands(page):
    page.goto("/jobs?state=waiting")
    follow(page, "pretrain")
    for words in ("It should start in", "It needs 32 GPUs", "vision/segment"):
        expect(page.locator("#summary")).to_contain_text(words)
    expect(page.locator("#pods tbody tr")).to_have_count(4)
    page.get_by_role("button", name="Copy podyard hold").click()
    assert page.evaluate("navigator.clipboard.readText()") == "podyard hold job/pretrain -n vision"
    page.emulate_media(color_scheme="dark")
    check_accessible(page)
    follow(page, "See it on the schedule")
    expect(page.locator(".gantt li a")).to_have_text(["gpu-1", "gpu-2", "gpu-3", "gpu-4"])


def test_a_failed_job_shows_its_first_failure_and_its_users_text_as_text(page):
    page.goto("/jobs?state=failed")
    expect(page.locator("#results")).to_contain_text(MARKUP)
    follow(page, "tokenise")
    expect(page.locator("#failure")).to_contain_text(
        re.compile(r"tokenise-0 \(rank 0\) failed\s+on cpu-3")
    )
    expect(page.locator("#history")).to_contain_text("1 pod failed")
    expect(page.locator("#facts")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_the_schedule_puts_backfill_before_the_reservation_and_shows_maintenance(page):
    page.goto("/schedule")
    reserved, backfill, running = (
        page.locator(f".plot {selector} > rect").first.bounding_box()
        for selector in (".reserved", ".backfill", "a:has-text('segment') .running")
    )
    assert backfill["x"] + backfill["width"] < reserved["x"]
    assert running["x"] + running["width"] == pytest.approx(reserved["x"], abs=4)
    expect(page.locator(".plot .maintenance")).to_contain_text("2 nodes")
    expect(page.locator("#starts")).to_contain_text("gpu-[1-4]")
    expect(page.locator("#starts time").first).to_have_attribute("title", re.compile("GMT.9"))
    check_accessible(page)
    follow(page, "vision/evaluate: backfill")
    expect(page.locator("h1")).to_contain_text("evaluate")


def test_the_map_leads_from_stranded_gpus_to_the_job_that_strands_them(page):
    page.goto("/nodes")
    expect(page.locator(".rack h2")).to_contain_text(["rack-1", "rack-2"])
    check_accessible(page)
    follow(page, "5 stranded")
    expect(names(page)).to_have_text(["genomics/basecall"])
    page.set_viewport_size(PHONE)
    check_accessible(page)
    page.goto("/nodes?resource=cpu")
    expect(page.locator(".node.closed")).to_contain_text(["cpu-4"])


def test_a_share_lists_its_users(page):
    page.goto("/shares")
    expect(page.locator("#tree tbody th")).to_contain_text(["science", "nlp", "vision"])
    follow(page, "nlp")
    expect(page.locator("#share tbody tr").first).to_contain_text("ines")
    check_accessible(page)


def test_usage_is_charted_by_day_and_downloaded_with_names_as_text(page):
    page.goto("/usage")
    page.get_by_role("combobox", name="By").select_option("user")
    page.get_by_role("button", name="Show").click()
    follow(page, "7 days")
    expect(page.locator("#chart .legend")).to_contain_text("ada")
    check_accessible(page)
    with page.expect_download() as download:
        follow(page, "Download CSV")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert {"ada", "gil"} <= {row["user"] for row in rows if float(row["hours:nvidia.com/gpu"])}


def test_amounts_and_manifests_get_a_verdict_and_a_mistake_loses_nothing(page):
    page.goto("/fit")
    answer = page.locator("#answer")
    for gpus, verdict in (
        ("8", "it could start in"),
        ("9", "never fit"),
        ("many", "not be checked"),
    ):
        page.get_by_label("GPUs for each").fill(gpus)
        page.keyboard.press("Enter")
        expect(answer).to_contain_text(verdict)
    pod = "kind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, image: b}]}\n"
    for text, verdict in (
        (f"\n{pod}  </textarea>: [", "line 5"),
        (f"apiVersion: v1\n{pod}", "fits now"),
    ):
        page.get_by_label("YAML or JSON").fill(text)
        page.get_by_role("button", name="Check the manifest").click()
        expect(answer).to_contain_text(verdict)
        expect(page.get_by_label("YAML or JSON")).to_have_value(text)
    check_accessible(page)


def test_the_system_page_shows_workers_and_failures(page):
    page.goto("/system")
    expect(page.locator("#workers")).to_contain_text("ready")
    expect(page.locator("#failed-pods")).to_contain_text("nlp/tokenise-0")
    check_accessible(page)


def test_no_page_is_wider_than_a_phone(page):
    page.set_viewport_size(PHONE)
    for path in (*PAGES, "system"):
        page.goto(f"/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path


def test_a_refresh_keeps_scroll_focus_and_text_and_a_failed_one_says_so(page, site):
    page.expected = ("ERR_FAILED",)
    page.clock.install()
    page.set_viewport_size({"width": 1200, "height": 300})
    page.goto("/jobs")
    page.get_by_role("searchbox", name="Name", exact=True).press_sequentially("e")
    expect(page).to_have_url(re.compile("search=e"))
    page.evaluate("scrollTo(0, 90)")
    site.kube.create(pod_manifest("newcomer", "100"))
    wait_job(site.leader, "newcomer", state="waiting")
    page.clock.fast_forward(6000)
    expect(names(page).filter(has_text="newcomer")).to_have_count(1)
    kept = "[scrollY, document.activeElement.value, document.activeElement.selectionStart]"
    assert page.evaluate(kept) == [90, "e", 1]

    page.route("**/jobs?*", lambda route: route.abort())
    page.clock.fast_forward(6000)
    expect(page.locator("#stale")).to_contain_text("podyard does not answer")
    expect(names(page).filter(has_text="newcomer")).to_have_count(1)
    page.unroute("**/jobs?*")
    page.clock.fast_forward(6000)
    expect(page.locator("#stale")).to_be_empty()


def test_a_long_list_is_paged_forth_and_back(page, site):
    site.kube.create_many(pod_manifest(f"many-{number:02}", "100") for number in range(51))
    page.goto("/jobs?search=many&sort=name")
    follow(page, "Next")
    expect(names(page)).to_have_text(["default/many-50"])
    follow(page, "Previous")
    expect(names(page)).to_have_count(50)


def test_a_link_from_another_site_opens_but_its_form_is_refused(page, site):
    page.expected = ("403",)
    url = site.leader.url
    links = (
        f"<a href='{url}/jobs'>See</a><form method=post action='{url}/fit'><button>Post</button>"
    )
    page.route(
        "http://localhost/", lambda route: route.fulfill(content_type="text/html", body=links)
    )
    page.goto("http://localhost/")
    follow(page, "See")
    expect(page.locator("h1")).to_have_text("Jobs")
    page.go_back()
    page.get_by_role("button").click()
    expect(page.locator("#problem")).to_contain_text("other sites")


def test_a_user_signs_in_under_a_prefix_through_a_standby_and_sees_only_their_own(page, site):
    page.expected = ("401", "403")
    # With a token file it asks even a local user to sign in.
    (file := site.leader.folder / "token").write_text("api")
    standby = site.launcher.run(threadiness=0, tokenFile=file, **console_scene.SETTINGS)
    standby.wait_logged("standing by")
    with behind_proxy(standby.url) as url, behind_proxy(standby.url, site.token) as signed_in:
        page.goto(f"{url}jobs/vision/pretrain")
        for token in ("expired", f" {site.token} "):
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
            if token == "expired":
                expect(page.locator("#problem")).to_contain_text("not accepted")
                check_accessible(page)
        expect(page.locator("#summary")).to_contain_text("a job of another group")
        cookie = next(each for each in page.context.cookies() if "token" in each["name"])
        assert (cookie["path"], cookie["httpOnly"]) == (PREFIX, True)
        assert page.request.get(f"{url}v1/jobs").status == 401
        for path in PAGES:
            assert page.goto(url + path).status == 200
            assert not re.search("nlp|noor|sweep|genomics|students", page.content()), path
        for path in ("system", "jobs/nlp/sweep"):
            page.goto(url + path)
            expect(page.locator("h1")).to_have_text("This is not open to you")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        page.goto(signed_in)
        expect(page.locator("footer")).to_contain_text("Shown for user-1")
        page.goto("about:blank")  # before its proxy closes
