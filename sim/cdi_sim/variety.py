"""Random benches, spread widely enough that a model trained on them suits any instrument."""

from typing import Any

import numpy as np

from cdi_sim.description import Description, vary
from cdi_sim.presets import preset

KINDS = ("perfect", "fqpm", "vortex", "lyot", "hlc")
_SHARES = (0.22, 0.24, 0.2, 0.1, 0.24)

Changes = dict[str, Any]


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _optics(rng: np.random.Generator, kind: str) -> Changes:
    coronagraph: Changes = {"kind": kind, "lyot_outer": rng.uniform(0.85, 1 if kind == "perfect" else 0.97)}
    telescope: Changes = {}
    if kind == "vortex":
        coronagraph["charge"] = rng.choice([2, 4, 6])
    if kind == "lyot":
        coronagraph |= {"spot_radius_lod": rng.choice([2.0, 2.5, 3.0]), "lyot_outer": rng.uniform(0.7, 0.85)}
    if rng.random() < 0.3:
        telescope = {
            "obscuration": rng.uniform(0.1, 0.25),
            "spiders": rng.choice([0, 3, 4]),
            "spider_width": rng.uniform(0.005, 0.02),
            "spider_angle_deg": rng.uniform(0, 120),
        }
        coronagraph["lyot_inner"] = telescope["obscuration"] * rng.uniform(1.1, 1.6)
        coronagraph["lyot_spider_width"] = telescope["spider_width"] * rng.uniform(1, 2.5)
    actuators = int(rng.choice([20, 24, 32, 32, 34, 40, 48]))
    region = {
        "shape": rng.choice(["square", "annulus"]),
        "inner_lod": coronagraph.get("spot_radius_lod", 1) + rng.uniform(0.2, 1.2),
        "outer_lod": rng.uniform(7, min(12, 0.42 * actuators)),
        "axis_gap_lod": 1.22 * (kind == "fqpm" and rng.random() < 0.8),
        "half": rng.random() < 0.1,
    }
    return {
        "telescope": telescope,
        "coronagraph": coronagraph,
        "mirror": {"actuators": actuators, "coupling": rng.uniform(0.08, 0.3)},
        "region": region,
    }


def _frame(rng: np.random.Generator, outer_lod: float) -> Changes:
    sampling_px = rng.uniform(2, 6)
    before_px, after_px = (outer_lod + rng.uniform(1, 5, (2, 2))) * sampling_px
    width_px, height_px = np.ceil(before_px + after_px).astype(int)
    return {"width_px": width_px, "height_px": height_px, "sampling_px": sampling_px, "star_px": before_px}


def _probes(rng: np.random.Generator, optics: Description) -> Changes:
    """Somewhere that the Lyot stop lets through."""
    kind = rng.choice(["actuator", "gaussian", "sinc"], p=[0.2, 0.6, 0.2] if optics.dark_hole else [0.6, 0.25, 0.15])
    actuators, stop = optics.mirror.actuators, optics.coronagraph
    if optics.dark_hole:
        radius, angle_deg = 0.325, rng.choice([93, 210, 330]) + rng.uniform(-6, 6)  # between the struts
    else:
        radius = rng.uniform(stop.lyot_inner / 2 + 0.07, max(stop.lyot_outer / 2 - 0.17, stop.lyot_inner / 2 + 0.08))
        angle_deg = optics.telescope.spider_angle_deg + 180 / (optics.telescope.spiders or rng.uniform(0.5, 1.5))
    place = radius * actuators * np.exp(1j * np.radians(angle_deg))
    finest = actuators / optics.region.outer_lod  # actuators a cycle at the region's edge
    return {
        "kind": kind,
        "pairs": rng.choice([2, 3, 4, 5, 6, 8], p=[0.15, 0.6, 0.12, 0.04, 0.05, 0.04]),
        "amplitude_nm": optics.wavelength_nm * _log_uniform(rng, 0.03, 0.4),
        "centre": np.round([place.real, place.imag]),
        "spacing": rng.integers(1, max(1, round(finest / 2)), endpoint=True),
        "width": finest * rng.uniform(0.1, 0.26),
    }


def _errors(rng: np.random.Generator, pairs: int) -> Changes:
    scale = rng.choice([0, rng.uniform(0.1, 1), rng.uniform(1, 2)], p=[0.05, 0.75, 0.2])
    return {
        "mirror_gain": rng.lognormal(0, 0.07 * scale),
        "probe_gains": rng.lognormal(0, 0.04 * scale, pairs),
        "mirror_shift": rng.normal(0, 0.12 * scale, 2),
        "mirror_rotation_deg": rng.normal(0, 0.4 * scale),
        "influence_width": rng.lognormal(0, 0.04 * scale),
        "downstream_nm": rng.uniform(0, 10 * scale),
        "star_offset_px": rng.normal(0, 0.1 * scale, 2),
    }


def speckle_level(bench: Description) -> float:
    """The rough contrast of its speckles."""
    phase_rad = 2 * np.pi * bench.aberrations.phase_nm / bench.wavelength_nm
    return (phase_rad**2 + bench.aberrations.amplitude**2) / (200 if bench.dark_hole else 500)


def _light(rng: np.random.Generator, bench: Description) -> Changes:
    """Aberrations, then a camera and planets to suit their speckles."""
    waves = _log_uniform(rng, 5e-4, 1e-2) if bench.dark_hole else _log_uniform(rng, 3e-3, 6e-2)
    amplitude = 2 * np.pi * waves * rng.uniform(0, 0.7)
    aberrations = {
        "phase_nm": waves * bench.wavelength_nm,
        "phase_index": rng.uniform(1.5, 3.5),
        "amplitude": amplitude,
        "amplitude_index": rng.uniform(1, 3),
        "knee_lod": _log_uniform(rng, 1, 8),
    }
    speckles = speckle_level(vary(bench, aberrations=aberrations))
    electrons_per_count = _log_uniform(rng, 0.5, 8)
    camera = {
        "peak_counts": _log_uniform(rng, 10, 1e6) / speckles / electrons_per_count,
        "electrons_per_count": electrons_per_count,
        "read_noise_e": _log_uniform(rng, 0.3, 10),
    }
    noisy = rng.random() < 0.85
    return {
        "aberrations": aberrations,
        "camera": camera if noisy else {},
        "sky": {"contrast_range": (1e-3 * speckles, 20 * speckles)},
    }


def random_description(rng: np.random.Generator, kind: str | None = None) -> Description:
    """A bench of one of `KINDS`. Every `hlc` has the preset's optics, so all of them share its dark hole."""
    kind = kind or str(rng.choice(KINDS, p=_SHARES))
    bench = preset("hlc") if kind == "hlc" else vary(Description(), **_optics(rng, kind))
    widest_band = 0.05 if kind == "hlc" else 0.2
    bench = vary(
        bench,
        name=f"random {kind}",
        seed=rng.integers(2**31),
        wavelength_nm=_log_uniform(rng, 500, 2200),
        bandwidth=rng.uniform(0.01, widest_band) * (rng.random() < 0.3),
        frame=_frame(rng, bench.region.outer_lod),
    )
    probes = _probes(rng, bench)
    return vary(bench, probes=probes, errors=_errors(rng, probes["pairs"]), **_light(rng, bench))
