"""Ready-made benches. `perfect`, `fqpm` and `hlc` are the set-ups of the EPICX paper: no noise, no planets."""

from typing import Any

from cdi_rtc.errors import InputError
from cdi_sim.description import Description, Planet, vary

_PERFECT = Description(name="perfect")
_FQPM = vary(_PERFECT, name="fqpm", coronagraph={"kind": "fqpm", "lyot_outer": 0.95}, region={"axis_gap_lod": 1.22})
_VORTEX = vary(_PERFECT, name="vortex", coronagraph={"kind": "vortex", "lyot_outer": 0.95})
_HLC = vary(
    _PERFECT,
    name="hlc",
    telescope={"pupil": "roman"},
    coronagraph={
        "kind": "lyot",
        "spot_transmission": 0.02,
        "lyot_inner": 0.5,
        "lyot_outer": 0.8,
        "lyot_spider_width": 0.036,
    },
    mirror={"actuators": 48},
    dark_hole={},
    probes={"kind": "gaussian", "centre": (-1, 15), "spacing": 2},
    aberrations={"phase_nm": 1.05, "amplitude": 0},
    frame={"width_px": 120, "height_px": 120, "sampling_px": 3},
    region={"shape": "annulus", "inner_lod": 3, "outer_lod": 9},
    sky={"contrast_range": (2e-6, 5e-5)},
)
_DEMO = vary(
    _VORTEX,
    name="demo",
    probes={"amplitude_nm": 150},
    aberrations={"drift": 0.3},
    timing={"exposure_s": 0.005},
    camera={"peak_counts": 3e7, "electrons_per_count": 4, "read_noise_e": 3, "bias_counts": 100},
    errors={"probe_gains": (1.04, 0.97, 1.02), "mirror_shift": (0.05, -0.03)},
    sky={"planets": (Planet(5.2, 3.1, 4e-5), Planet(-3.4, -6.6, 1e-5))},
)
_SMALL = vary(
    _DEMO,
    name="small",
    frame={"width_px": 64, "height_px": 64, "sampling_px": 3},
    region={"outer_lod": 8},
    sky={"planets": (Planet(5.2, 3.1, 1e-4),)},
)
_SMALL_HLC = vary(
    _HLC,
    name="small-hlc",
    mirror={"actuators": 24},
    dark_hole={"outer_lod": 6, "contrast": 1e-8, "fresnel_number": 800},
    probes={"centre": (0, 7), "spacing": 1, "width": 0.6},
    frame={"width_px": 56, "height_px": 56},
    region={"outer_lod": 6},
)

PRESETS = {bench.name: bench for bench in (_PERFECT, _FQPM, _HLC, _VORTEX, _DEMO, _SMALL, _SMALL_HLC)}


def preset(name: str, /, **changes: Any) -> Description:
    """A preset, with changes as `vary` takes them."""
    if name not in PRESETS:
        raise InputError(f"there is no preset named {name!r}; choose from {', '.join(PRESETS)}")
    return vary(PRESETS[name], **changes)
