"""What `bench.commands` times. A case is a line for `cdi-daemon`, or for Python if it starts with a dash."""

from typing import NamedTuple

LINKS = "--camera ipc://camera --mirror ipc://mirror --command ipc://command"
WAVELENGTHS_NM = range(950, 1340, 10)  # in wavelengths.txt

# The floor of a case is a Python process that imports these and reads the case's file.
LOOP, SIMULATOR = "numba, astropy.io.fits", "scipy.fft, astropy.io.fits"
FIGURES, TREES = "matplotlib.figure, astropy.table", "numba, xgboost, hcipy"


class Case(NamedTuple):
    line: str
    libraries: str
    file: str = ""  # what it reads or writes
    needs: tuple[str, ...] = ()  # the cases that make its input
    peer: str = ""  # the arguments of `bench.peers`
    cold: bool = False  # with empty caches of kernels and optics


def _set(**changes: object) -> str:
    return " ".join(f"--set {key.replace('__', '.')}={value}" for key, value in changes.items())


def _frame(width_px: int, height_px: int, sampling_px: float) -> str:
    return "demo " + _set(frame__width_px=width_px, frame__height_px=height_px, frame__sampling_px=sampling_px)


SEQUENCES = {  # name: file, cycles, bench
    "20 cycles": ("usual", 20, "demo"),
    "200 cycles": ("long", 200, "demo"),
    "2 pairs": ("two", 20, "demo " + _set(probes__pairs=2, errors__probe_gains=[])),
    "5 pairs": ("five", 20, "demo " + _set(probes__pairs=5, errors__probe_gains=[])),
    "8 pairs": ("eight", 20, "demo " + _set(probes__pairs=8, errors__probe_gains=[])),
    "97 x 211 px": ("tall", 20, _frame(97, 211, 3.3)),
    "701 x 401 px": ("wide", 20, _frame(701, 401, 14)),
    "40 planets": ("crowd", 20, "demo --independent --planets 40"),
    "10,000 cycles of 64 px": ("night", 10_000, "small"),
}


def _sim(name: str) -> Case:
    file, cycles, bench = SEQUENCES[name]
    line = f"sim {bench} --instrument {file}-i.fits --frames {file}.fits --cycles {cycles}"
    return Case(line, SIMULATOR, f"{file}.fits", peer="" if "--independent" in bench else f"sim {cycles} {bench}")


def _on(name: str, line: str, peer: bool = True) -> Case:
    """`line` has {0} for the frames and {1} for the instrument."""
    files = [f"{SEQUENCES[name][0]}{ending}.fits" for ending in ("", "-i")]
    return Case(line.format(*files), LOOP, files[0], (f"sim, {name}",), "detect {} {}".format(*files) * peer)


def _detect(name: str, options: str = "") -> Case:
    return _on(name, "detect {0} --instrument {1} --output found.csv " + options)


def _python(name: str, options: str = "") -> Case:
    imports = "from astropy.io import fits; from cdi_daemon.notebook import detect"
    return _on(name, f"""-c "{imports}; detect(fits.getdata('{{0}}'), '{{1}}', {options})" """)


def _adi(name: str, folder: str, options: str) -> dict[str, Case]:
    cube, made = f"{folder}/simulated_0_0000.fits", (f"adi simulate, {name}",)
    return {
        made[0]: Case(f"adi simulate --output {folder} --planets 1 {options}", SIMULATOR, cube),
        f"adi, {name}": Case(f"adi {cube} --output found", LOOP, cube, made),
        f"vet, {name}": Case(f"vet {cube} --at 60,40 --output evidence.csv", LOOP, cube, made),
    }


_ADI = _adi("64 frames", "adi-64", "--frames 64")
_VET = _ADI["vet, 64 frames"]
_MAPS = ("detect --maps, 20 cycles",)
_EPICX = "train --method epicx --bench small --scenes 120 --trees 40 --output epicx.json"

CASES = {
    **{f"sim, {name}": _sim(name) for name in SEQUENCES},
    **{f"detect, {name}": _detect(name) for name in SEQUENCES if name != "40 planets"},
    "detect --independent, 200 scenes": _detect("200 cycles", "--independent"),
    "detect --independent, 40 planets": _detect("40 planets", "--independent"),
    "detect --no-self-calibration, 200 cycles": _detect("200 cycles", "--no-self-calibration"),
    _MAPS[0]: _detect("20 cycles", "--maps maps.fits --output mapped.csv"),
    "Python detect, 20 cycles": _python("20 cycles"),
    "Python detect, 200 cycles": _python("200 cycles"),
    "Python detect, 200 independent scenes": _python("200 cycles", "independent=True"),
    "Python load and plot": Case(
        """-c "from cdi_daemon.notebook import load; load('mapped.csv', maps='maps.fits').plot().savefig('a.png')" """,
        FIGURES,
        "maps.fits",
        _MAPS,
    ),
    "report": Case("report mapped.csv --maps maps.fits", FIGURES, "maps.fits", _MAPS),
    "vet, 20 cycles": _on("20 cycles", "vet {0} --instrument {1} --at 105.5,95 --output evidence.csv", peer=False),
    "explain --at": _on("20 cycles", "explain --frames {0} --instrument {1} --at 105.5,95", peer=False),
    "train, 120 scenes of 64 px": Case("train --bench small --scenes 120 --output model.json", TREES),
    "train --method epicx, the same": Case(_EPICX, TREES),
    "evaluate, 120 scenes of 64 px": Case("evaluate --bench small --scenes 120", TREES),
    "probes": Case("probes fqpm", SIMULATOR),
    "instrument": Case("instrument fqpm --output fqpm.fits", SIMULATOR),
    **_ADI,
    "vet of the whole field, 64 frames": _VET._replace(line=_VET.line.replace("--at 60,40", "")),
    **_adi("640 frames", "adi-640", "--frames 640"),
    **_adi("39 channels x 16 frames", "asdi", "--frames 16 --wavelengths wavelengths.txt"),
    "demo": Case("demo", LOOP),
    "cold sim, 20 cycles": _sim("20 cycles")._replace(cold=True),
    "cold detect, 20 cycles": _detect("20 cycles")._replace(cold=True),
    "cold Python detect, 20 cycles": _python("20 cycles")._replace(cold=True),
    "cold adi, 64 frames": _ADI["adi, 64 frames"]._replace(cold=True),
    "cold vet, 64 frames": _VET._replace(cold=True),
    "cold demo": Case("demo", LOOP, cold=True),
}

# These run in order beside a served simulator, and from the second on beside a daemon that starts with it.
SERVED = f"sim demo --instrument live-i.fits {LINKS}"
DAEMON = f"run --instrument live-i.fits {LINKS} --publish ipc://publish --control ipc://control --record recording"
CHECK = Case(f"check --instrument live-i.fits {LINKS}", LOOP)
BESIDE_DAEMON = {
    "run --record, until `listen` has a cycle": Case("listen --subscribe ipc://publish --count 1", LOOP),
    "ctl status": Case("ctl status --control ipc://control", "numpy, zmq"),
    "Python watch, 50 cycles": Case(
        """-c "from cdi_daemon.notebook import watch; watch('ipc://publish', 50)" """, "zmq, astropy.table"
    ),
}
REPLAY = Case("replay recording", LOOP)
