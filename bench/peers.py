"""Seconds that a script on the usual libraries would take for a job of `bench.commands`: imports, then every cycle.

python -m bench.peers detect FRAMES INSTRUMENT     the EPICX paper's pipeline on photutils, NumPy and XGBoost
python -m bench.peers sim CYCLES BENCH [--set ...]  HCIPy's elements, without noise, drift or a file

A few cycles are timed, and the rest are taken to cost the same.
"""

import importlib
import sys
import time
import timeit
from collections.abc import Callable


def _detect(frames: str, instrument_path: str) -> tuple[Callable[[], object], int]:
    from pathlib import Path

    from astropy.io import fits

    from bench.plain import PlainPipeline
    from cdi_daemon.files.instrument import read_instrument

    instrument, cube = read_instrument(Path(instrument_path)), fits.getdata(frames)
    plain, camera = PlainPipeline(instrument), instrument.camera
    return lambda: plain((cube[0] - camera.dark_counts) / camera.peak_counts), len(cube)


def _sim(cycles: str, bench: str, *options: str) -> tuple[Callable[[], object], int]:
    from bench.simulator import plain_cycle
    from cdi_daemon.files.description import read_description
    from cdi_sim.bench import Bench

    return plain_cycle(Bench(read_description(bench, options[1::2]))), int(cycles)


def main(job: str, *arguments: str) -> None:
    started_s = time.perf_counter()
    for library in ("photutils.detection", "xgboost", "astropy.io.fits") if job == "detect" else ("hcipy",):
        importlib.import_module(library)
    imports_s = time.perf_counter() - started_s
    cycle, cycles = (_detect if job == "detect" else _sim)(*arguments)
    print(imports_s + cycles * min(timeit.repeat(cycle, number=1, repeat=3)))


if __name__ == "__main__":
    main(*sys.argv[1:])
