"""The races and the scaling in one picture, from saved figures."""

import json
from pathlib import Path
from typing import Any

from benchmarks.parts.scaling import DELAYS_MS, THREADINESS, label

_RACES = ("plain", "spread", "anti-affinity", "alibaba")
_COLOURS = {"podyard": "tab:blue", "kube-scheduler": "tab:grey"}


def draw(results: Path) -> str:
    """Draw the races and the scaling from the results saved so far."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        return "No chart: it needs the `plots` extra (.venv/bin/pip install -e '.[plots]')."
    races = {name: found for name in _RACES if (found := _figures(results, name))}
    panels = [(_races, races), (_scaling, _figures(results, "scaling"))]
    if not (panels := [panel for panel in panels if panel[1]]):
        return f"No chart: {results} holds no finished race or scaling."
    figure = Figure((9, 3.4), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (plot, figures) in zip(row, panels, strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        plot(axes, figures)
    figure.savefig(results / "performance.png", dpi=100)
    return f"The chart is {results / 'performance.png'}."


def _figures(results: Path, part: str) -> dict[str, Any]:
    """Empty unless the part ran to its end."""
    file = results / f"{part}.json"
    saved = json.loads(file.read_text()) if file.exists() else {}
    return {k: v["value"] for k, v in saved["figures"].items()} if "seconds" in saved else {}


def _races(axes: Any, races: dict[str, dict[str, float]]) -> None:
    for shift, (name, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        seconds = [figures[f"{name}: last bind"] for figures in races.values()]
        places = [n + shift for n in range(len(races))]
        axes.bar_label(axes.bar(places, seconds, 0.4, color=colour, label=name), fmt="{:.1f}")
    axes.set_xticks(range(len(races)), races)
    axes.set(title="From launch to the last bind", ylabel="seconds")
    axes.margins(y=0.3)
    axes.legend(frameon=False, ncols=2, loc="upper left")


def _scaling(axes: Any, figures: dict[str, float]) -> None:
    for shift, delay in zip((-0.2, 0.2), DELAYS_MS, strict=True):
        rates = [figures[label(delay, count)] for count in THREADINESS]
        places = [n + shift for n in range(len(THREADINESS))]
        axes.bar_label(axes.bar(places, rates, 0.4, label=f"{delay} ms"), fmt="{:,.0f}")
    axes.set_xticks(range(len(THREADINESS)), map(str, THREADINESS))
    title = "With a delay added to each API call"
    axes.set(title=title, xlabel="threadiness", ylabel="pods bound a second")
    axes.margins(y=0.3)
    axes.legend(frameon=False, ncols=2, loc="upper left")
