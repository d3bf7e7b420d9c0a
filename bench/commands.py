"""Every command as a user times it, from start to exit, on a usual input and on one about ten times larger.

python -m bench.commands [--cold] [NAME ...]

Exits 1 if `--help` takes over twice as long as importing NumPy.
With `--cold`, the first run of each command also compiles its kernels.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VET = "vet {0} --angles {0} --psf {0} --at 60,40 --output out.csv"
DETECT = "detect {0}.fits --instrument {0}-i.fits --output out.csv"


def simulate(name: str, cycles: int, changes: str = "") -> str:
    return f"sim demo --instrument {name}-i.fits --frames {name}.fits --cycles {cycles} {changes}"


# Later commands read what earlier ones wrote.
COMMANDS = {
    "sim, 20 cycles": simulate("usual", 20),
    "sim, 200 cycles": simulate("long", 200),
    "sim, 8 pairs": simulate("pairs", 20, "--set probes.pairs=8 --set errors.probe_gains=[]"),
    "sim, 701 x 401 px": simulate(
        "wide", 20, "--set frame.width_px=701 --set frame.height_px=401 --set frame.sampling_px=14"
    ),
    "sim, 40 planets": simulate("crowd", 20, "--independent --planets 40"),
    "detect, 20 cycles": DETECT.format("usual"),
    "detect, 200 cycles": DETECT.format("long"),
    "detect --independent, 200 scenes": DETECT.format("long") + " --independent",
    "detect, 8 pairs": DETECT.format("pairs"),
    "detect, 701 x 401 px": DETECT.format("wide"),
    "detect --independent, 40 planets": DETECT.format("crowd") + " --independent",
    "detect --maps, 20 cycles": DETECT.format("usual") + " --maps maps.fits",
    "report": "report out.csv --maps maps.fits --output report.html",
    "vet, 20 cycles": "vet usual.fits --instrument usual-i.fits --at 105.5,95 --output out.csv",
    "probes": "probes fqpm",
    "instrument": "instrument fqpm --output fqpm.fits",
    "adi simulate, 64 frames": "adi simulate --output usual --planets 1",
    "adi simulate, 640 frames": "adi simulate --output long --planets 1 --frames 640",
    "adi, 64 frames": "adi usual/simulated_0_0000.fits --output found",
    "adi, 640 frames": "adi long/simulated_0_0000.fits --output found",
    "vet, 64 frames": VET.format("usual/simulated_0_0000.fits"),
    "vet, 640 frames": VET.format("long/simulated_0_0000.fits"),
    "demo": "demo",
}


def seconds(*words: str) -> float:
    started_s = time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started_s


def best_of(count: int, *words: str) -> float:
    return min(seconds(*words) for _ in range(count))


def help_is_quick(program: str) -> bool:
    numpy_s, help_s = best_of(9, sys.executable, "-c", "import numpy"), best_of(9, program, "--help")
    print(f"--help {help_s:.3f} s: {help_s / numpy_s:.2f} times importing NumPy (at most 2)")
    return help_s <= 2 * numpy_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the commands that start with one of these")
    parser.add_argument("--cold", action="store_true")
    options, program = parser.parse_args(), str(Path(sys.executable).with_name("cdi-daemon"))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.cold:
            os.environ["NUMBA_CACHE_DIR"] = folder
        for name, line in COMMANDS.items():
            if name.startswith(tuple(options.names or [""])):
                print(f"{name:36}{seconds(program, *shlex.split(line)):6.1f} s", flush=True)
        return not help_is_quick(program)


if __name__ == "__main__":
    sys.exit(main())
