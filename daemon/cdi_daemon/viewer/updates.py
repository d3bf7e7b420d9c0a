"""A moment as the page reads it: the length of a JSON text, the text, then each image as float32."""

import struct
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from cdi_daemon.display.focal_plane import FocalPlane
from cdi_daemon.display.images import images_of, probe_modulation, stretches
from cdi_daemon.protocol import Details, Status
from cdi_daemon.viewer import health
from cdi_daemon.viewer.moment import Moment


def encode(moment: Moment, latest: Details | None) -> bytes:
    """`latest` is the source's last cycle, even if the page has it already."""
    status = moment.status
    cycle, images = _cycle(moment.details) if moment.details else (None, [])
    state = {
        "serial": moment.serial,
        "name": latest.name if latest else status.name if status else None,
        "cycle": cycle,
        "stale": bool(moment.outages),
        "alerts": moment.outages + health.warnings(status, moment.recent[-1].fault if moment.recent else None),
        "lamps": [lamp._asdict() for lamp in health.lamps(status)] if status else [],
        "calibration": _calibration(status) if status else None,
        "latency": {
            "cycles": [detections.cycle for detections in moment.recent],
            "latency_us": [round(detections.latency_us) for detections in moment.recent],
            "budget_us": status.latency.budget_us if status else None,
        },
        "tracks": _tracks(moment, FocalPlane.of(latest)) if latest and moment.curves else [],
        "curves": [
            {"cycles": curve.cycles_summed, "separation_lod": curve.separation_lod, "limit": curve.contrast_limit}
            for curve in moment.curves
        ],
    }
    text = msgspec.json.encode(state)  # NaN becomes null
    text += b" " * (-len(text) % 4)  # a Float32Array must be aligned
    return b"".join([struct.pack("<I", len(text)), text, *(image.astype("<f4").tobytes() for image in images)])


def _cycle(details: Details) -> tuple[dict[str, Any], list[NDArray]]:
    plane, images = FocalPlane.of(details), images_of(details)
    limits: dict[str, Any] = stretches(images) | {mask: None for mask in ("region", "blind") if mask in images}
    candidates = []
    for index, (found, levels) in enumerate(zip(details.candidates, probe_modulation(details), strict=True)):
        x_lod, y_lod = plane.to_lod(found.x_px, found.y_px)
        features = np.array(details.features[index] if index < len(details.features) else [], "<f4")
        more = {"x_lod": x_lod, "y_lod": y_lod, "modulation": levels.tolist(), "features": features.tobytes()}
        candidates.append(msgspec.structs.asdict(found) | more)
    cycle = {
        "number": details.cycle,
        "shape": details.array.shape[1:],
        "extent_lod": plane.extent_lod(details.array.shape[1:]),
        "images": {name: {"limits": limits[name]} for name in limits},
        "candidates": candidates,
    }
    return cycle, [images[name] for name in limits]


def _calibration(status: Status) -> dict[str, Any]:
    calibration = status.calibration
    summary = health.calibration_summary(calibration)
    return {"gains": calibration.gains, "offsets": calibration.offsets, "summary": summary}


def _tracks(moment: Moment, plane: FocalPlane) -> list[dict[str, Any]]:
    tracks = []
    for track in moment.curves[-1].tracks:
        x_lod, y_lod = plane.to_lod(track["x_px"], track["y_px"])
        on_camera_lod = plane.to_lod(track["frame_x_px"], track["frame_y_px"])
        tracks.append(track | {"x_lod": x_lod, "y_lod": y_lod, "on_camera_lod": on_camera_lod})
    return tracks
