"""What was found in some cycles, wherever they came from: arrays, a live daemon, a recording or `detect`'s files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cdi_daemon.display.curves import Milestones
from cdi_daemon.display.focal_plane import FocalPlane
from cdi_daemon.display.images import images_of
from cdi_daemon.display.tables import curve_table, detections_table, readable, tracks_table
from cdi_daemon.protocol import Details, Detections, Tracks
from cdi_rtc.results import in_whole_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Result:
    """Tables of candidates and tracks, and the maps of one cycle."""

    candidates: Table  # a row for each candidate of each cycle
    cycles: int
    settings: dict[str, Any] = field(default_factory=dict)
    plane: FocalPlane | None = None
    maps: Mapping[str, NDArray] = field(default_factory=dict)  # over the whole frame, NaN where unmeasured
    cycle: int | None = None  # the one that the maps show
    tracks: Table | None = None
    contrast_curves: Sequence[Table] = ()  # as the sum deepened
    faults: Mapping[int, str] = field(default_factory=dict)  # the cycles that cannot be trusted, and why
    latency: Table | None = None

    def __post_init__(self) -> None:
        self.candidates = readable(self.candidates, self.plane)
        self.tracks = None if self.tracks is None else readable(self.tracks, self.plane)
        self.contrast_curves = [readable(curve) for curve in self.contrast_curves if (curve["limit"] > 0).any()]

    @property
    def planets(self) -> Table:
        return self.candidates[self.candidates["label"] == "planet"]

    @property
    def contrast_curve(self) -> Table | None:
        return self.contrast_curves[-1] if self.contrast_curves else None

    def plot(self) -> "Figure":
        """The maps side by side with their candidates or, if there are no maps, the candidates alone."""
        from matplotlib import pyplot

        from cdi_daemon.display import charts, pictures

        draw = pictures.light if self.maps else charts.candidates
        with pyplot.rc_context(charts.STYLE):
            draw(figure := pyplot.figure(dpi=140), self)
        return figure

    def __repr__(self) -> str:
        counts = f"{self.cycles} cycles, {len(self.candidates)} candidates, {len(self.planets)} labelled planet"
        faults = f"; {len(self.faults)} cycles not trusted ({next(iter(self.faults.values()))})" if self.faults else ""
        return f"<Result: {counts}{faults}>"


def shown_cycle(details: Details) -> dict[str, Any]:
    """A result's `plane`, `maps` and `cycle`."""
    height, width = details.array.shape[1:]
    window = slice(details.y0_px, details.y0_px + height), slice(details.x0_px, details.x0_px + width)

    def whole(image: NDArray) -> NDArray:
        if image.dtype == bool:
            return in_whole_frame(image.astype(np.float32), window, details.frame_shape) == 1
        return in_whole_frame(image, window, details.frame_shape)

    plane = FocalPlane(details.sampling_px, details.star_x_px, details.star_y_px)
    maps = {name: whole(image) for name, image in images_of(details).items()}
    return {"plane": plane, "maps": maps, "cycle": details.cycle}


def described(details: Details) -> dict[str, Any]:
    """What `details` tells of the settings."""
    keys = ("name", "method", "model_sha256", "pairs", "sampling_px", "star_x_px", "star_y_px")
    return {key: getattr(details, key) for key in keys}


def from_messages(
    cycles: Sequence[Detections], details: Details, sums: Iterable[Tracks], settings: dict[str, Any]
) -> Result:
    """What a daemon published."""
    milestones = Milestones()
    for tracks in sums:
        milestones.add(tracks)
    latency = {"cycle": [cycle.cycle for cycle in cycles], "latency_us": [cycle.latency_us for cycle in cycles]}
    return Result(
        detections_table(cycles),
        cycles=len(cycles),
        settings=described(details) | {key: value for key, value in settings.items() if key != "method"},
        tracks=tracks_table(milestones.curves[-1]) if milestones.curves else None,
        contrast_curves=[curve_table(curve) for curve in milestones.curves],
        faults={cycle.cycle: cycle.fault for cycle in cycles if cycle.fault},
        latency=Table(latency, units={"latency_us": "us"}),
        **shown_cycle(details),
    )
