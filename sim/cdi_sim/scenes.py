"""Independent scenes with their truth, for training and for measuring detectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.errors import InputError
from cdi_sim.bench import Bench
from cdi_sim.camera import expose
from cdi_sim.injection import random_planets
from cdi_sim.sky import planet_light

_SPECKLES, _PLANETS, _NOISE = range(3)


@dataclass(frozen=True, eq=False)
class Scene:
    frames: NDArray  # (states, y, x), in counts
    planets: NDArray  # `PLANET` rows


def _stream(seed: int, index: int, purpose: int) -> np.random.Generator:
    if min(seed, index) < 0:
        raise InputError(f"a scene's seed and index must be 0 or more, not {seed} and {index}")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index, purpose)))


def speckle_cycle(bench: Bench, seed: int, index: int) -> NDArray:
    """(states, y, x): normalised starlight, free of noise, through aberrations that only (seed, index) decide."""
    return bench.starlight_cycle(bench.screens.draw(_stream(seed, index, _SPECKLES)))


def make_scene(
    bench: Bench,
    seed: int,
    index: int,
    *,
    planet_count: int | None = None,
    contrast_range: tuple[float, float] | None = None,
) -> Scene:
    """New speckles, random planets (0, 1 or 2 unless told) and the bench's camera. Its own sky is left out."""
    rng = _stream(seed, index, _PLANETS)
    count = int(rng.integers(3)) if planet_count is None else planet_count
    planets = random_planets(bench.instrument, rng, count, contrast_range or bench.description.sky.contrast_range)
    light = speckle_cycle(bench, seed, index) + planet_light(bench.instrument, planets)
    return Scene(expose(light, bench.camera, _stream(seed, index, _NOISE)), planets)
