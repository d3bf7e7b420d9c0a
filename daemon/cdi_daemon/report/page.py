"""Fills the report's template. Users' text is escaped there, and never enters a figure."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from cdi_daemon.display import charts, pictures
from cdi_daemon.display.result import Result

MAX_TABLE_ROWS = 50

_HEADINGS = {
    "id": "Track",
    "cycle": "Cycle",
    "label": "Label",
    "x_px": "x (px)",
    "y_px": "y (px)",
    "x_lod": "x (λ/D)",
    "y_lod": "y (λ/D)",
    "contrast": "Contrast",
    "contrast_err": "Error",
    "snr": "S/N",
    "p_planet": "P(planet)",
    "ln_bayes": "ln B",
    "cycles": "Cycles",
}
_MARKS = "Circles are planets, crosses speckles, and diamonds undetermined."

Draw = Callable[[Figure, Result], None]


@dataclass(frozen=True)
class _Figure:
    name: str
    caption: str
    width_in: float
    svg: str  # base64
    pdf: str


def render(result: Result) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    planets = result.planets
    return environment.get_template("report.html").render(
        name=result.settings.get("name") or "Unnamed instrument",
        summary=list(_summary(result)),
        faults=Counter(result.faults.values()).most_common(5),
        figures=[_figure(draw, caption, result) for draw, caption in _contents(result)],
        tracks=None if result.tracks is None else _listing(result.tracks),
        planets=_listing(planets),
        settings=list(_flattened(result.settings)),
        version=version("cdi-daemon"),
    )


def _summary(result: Result) -> Iterator[tuple[str, str]]:
    yield "cycles", str(result.cycles)
    yield "cycles with a planet", str(len(np.unique(result.planets["cycle"])))
    if result.tracks is not None:
        yield "planets tracked", str(np.count_nonzero(result.tracks["label"] == "planet"))
    if (curve := result.contrast_curve) is not None:
        yield "median detection limit", f"{np.nanmedian(curve['limit']):.1e}"
    if result.latency is not None:
        p50_us, p99_us = np.percentile(np.asarray(result.latency["latency_us"]), (50, 99))
        yield "latency, p50 / p99", f"{p50_us:.0f} / {p99_us:.0f} µs"


def _contents(result: Result) -> Iterator[tuple[Draw, str]]:
    maps = result.maps
    if maps:
        hatching = " The probes are blind where there is hatching." if np.any(maps.get("blind")) else ""
        averaged = " The raw image is the mean of all cycles." if "maps" in result.settings else ""
        yield pictures.light, f"The light of cycle {result.cycle}, on logarithmic scales. {_MARKS}{hatching}{averaged}"
    sentences = {
        "phase": f"The phase of the speckle field in cycle {result.cycle}.",
        "sensitivity": "Probe strength is the least eigenvalue of the probe matrix: E is uncertain where it is low.",
        "summed": "The incoherent light of all cycles is a weighted mean, north up if angles were given, with tracks.",
    }
    if caption := " ".join(sentence for name, sentence in sentences.items() if name in maps):
        yield pictures.field_and_sum, caption
    if result.contrast_curves:
        yield charts.contrast_curves, "The contrast at which half of all planets become tracks, and the tracks found."
    if len(result.planets) and result.cycles > 1:
        yield charts.planets_in_time, "The candidates labelled planet, each measured from one cycle's light."
    if len(result.candidates):
        yield charts.candidates, "The candidates of all cycles: their places on the camera, and their contrast."
    if result.latency is not None:
        yield charts.latency, "Time from each cycle's last frame to its detections."


def _figure(draw: Draw, caption: str, result: Result) -> _Figure:
    files = {}
    with matplotlib.style.context(["default", charts.STYLE, {"svg.hashsalt": "report"}]):
        draw(figure := Figure(), result)
        for kind, undated in ("svg", {"Date": None}), ("pdf", {"CreationDate": None}):
            figure.savefig(file := io.BytesIO(), format=kind, dpi=300, metadata=undated)
            figure.set_layout_engine("none")  # it is laid out now, and that is half the work
            files[kind] = base64.b64encode(file.getvalue()).decode()
    return _Figure(draw.__name__.replace("_", "-"), caption, figure.get_figwidth(), **files)


def _listing(table: Table) -> dict[str, Any]:
    """The strongest rows, in the table's own order."""
    kept = table[np.sort(np.argsort(-np.asarray(table["snr"]))[:MAX_TABLE_ROWS])]
    names = [name for name in _HEADINGS if name in table.colnames]
    rows = [[format(row[name], kept[name].format or "") for name in names] for row in kept]
    return {"headings": [_HEADINGS[name] for name in names], "rows": rows, "total": len(table)}


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", "none" if value in (None, [], (), {}) else value
