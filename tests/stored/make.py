"""Makes the files that stand for a format version: `python -m tests.stored.make tests/stored/v2`.

Those of a released version are never made again: later releases must open them as they are.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from cdi_daemon.files.description import read_description
from cdi_daemon.files.instrument import read_instrument
from cdi_daemon.files.model import read_model
from cdi_daemon.protocol import Detections, Tracks
from cdi_daemon.recording.reader import Recording
from cdi_sim.bench import Bench
from tests.stored.contents import INSTRUMENT, instrument_contents, model_contents, recording_contents
from tests.support.in_process import succeed
from tests.support.live import live, noisy_render

CHANGES = [
    *("frame.width_px=36", "frame.height_px=32", "region.outer_lod=4.5", "mirror.actuators=16", "aberrations.drift=0"),
    *("camera.bias_counts=100", "camera.flat_rms=0.01", "camera.bad_pixels=2", "camera.saturation_counts=1e9"),
    "sky.planets=[{x_lod=2.6, y_lod=1.9, contrast=5e-4}]",
]


def make(folder):
    bench = Bench(read_description("small", CHANGES))
    for method in "default", "epicx":
        training = ["--bench=small", *(f"--set={change}" for change in CHANGES), "--scenes=200", "--workers=1"]
        succeed(
            "train", "--method", method, *training, "--trees=30", "--depth=3", "--output", folder / f"{method}.json"
        )
    record(bench, folder)
    contents = {
        "planet": dict(zip(bench.planets().dtype.names, bench.planets()[0].tolist(), strict=True)),
        "instrument": instrument_contents(read_instrument(folder / INSTRUMENT)),
        "recording": recording_contents(Recording(folder / "recording")),
        **{method: model_contents(read_model(folder / f"{method}.json")) for method in ("default", "epicx")},
    }
    (folder / "contents.json").write_text(json.dumps(contents, indent=1) + "\n")


def record(bench, folder):
    """A few cycles of the real daemon, with a command and tracks among its notes."""
    settings = f'record = "{folder}/recording"\nmodel = "{folder}/default.json"'
    with live(
        bench.instrument, noisy_render(bench), f"calibration_interval_s = 60\n{settings}", period_s=0.1
    ) as served:
        served.ask("reset")
        served.until(Tracks, lambda message: message.tracks)
        served.until(Detections)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # a recording holds its own path
        make(Path(scratch))
        shutil.copytree(scratch, sys.argv[1])
