"""Scenes of many random benches, with the blemishes of real data: what the shipped model is trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cdi_models.classifier.scenes import SimulatedBatch, Split, spans
from cdi_rtc.instrument import Instrument
from cdi_sim.camera import expose
from cdi_sim.description import Description, Ring, vary
from cdi_sim.injection import random_planets
from cdi_sim.sky import PLANET, planet_light, ring_light
from cdi_sim.variety import random_description, speckle_level

# The share of benches, then of scenes, that have each blemish.
_UNCALIBRATED, _NOISE_UNSTATED, _LINEAR_MODEL, _NO_UNPROBED_FRAME = 0.15, 0.12, 0.05, 0.04
_OTHER_PSF, _SPIKES, _FLICKERING_SOURCE = 0.4, 0.25, 0.1
_RING, _GLARE = 0.1, 0.12
_WELL_SET_UP = 0.35
_TRAINING_TAKES = 5  # of each speckle field: a further one costs a tenth of the first


def _log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _well_set_up(bench: Description, rng: np.random.Generator) -> Description:
    """Few random benches are limited by photons alone: too few to learn from how faint a planet may then be."""
    return vary(
        bench,
        bandwidth=0,
        probes={"amplitude_nm": bench.wavelength_nm * rng.uniform(0.15, 0.4)},
        errors={
            "downstream_nm": bench.errors.downstream_nm / 10,
            "star_offset_px": (0, 0),
            "mirror_shift": np.divide(bench.errors.mirror_shift, 4),
        },
        camera={
            "peak_counts": _log_uniform(rng, 30, 3e4) / speckle_level(bench),
            "electrons_per_count": 1,
            "read_noise_e": _log_uniform(rng, 0.3, 3),
        },
    )


def _other_psf(instrument: Instrument, rng: np.random.Generator) -> NDArray:
    """The PSF as a real planet has it: a few per cent wider or narrower, with uneven rings."""
    psf = instrument.psf
    centre, zoom = np.array(psf.shape) // 2, rng.lognormal(-0.01, 0.02, 2)
    stretched = ndimage.affine_transform(psf, zoom, centre * (1 - zoom)).clip(0)
    speckled = ndimage.gaussian_filter(rng.normal(size=psf.shape), instrument.sampling_px / 2)
    return (
        np.sqrt(stretched) + rng.uniform(0, 0.15) * speckled / speckled.std() * np.sqrt(stretched.clip(0, 0.02))
    ) ** 2


def _glare(instrument: Instrument, rng: np.random.Generator, contrast: float) -> NDArray:
    """A very bright source, in the region or beside it, and half of the time a far fainter one close by."""
    near = ndimage.distance_transform_edt(~instrument.region) < 4 * instrument.sampling_px
    bright = random_planets(replace(instrument, region=near), rng, 1, (contrast, contrast))
    step = rng.uniform(2, 5) * instrument.sampling_px * np.exp(2j * np.pi * rng.random())
    x_px, y_px = bright["x_px"][0] + step.real, bright["y_px"][0] + step.imag
    inside = 0 <= y_px < len(near) - 1 and 0 <= x_px < near.shape[1] - 1 and instrument.region[round(y_px), round(x_px)]
    companion = [(x_px, y_px, contrast * _log_uniform(rng, 3e-3, 0.3))] if inside and rng.random() < 0.5 else []
    return np.append(bright, np.array(companion, PLANET))


def _ring(instrument: Instrument, rng: np.random.Generator, contrast: float) -> NDArray:
    shape = rng.uniform(3, 10), contrast, _log_uniform(rng, 0.2, 3), rng.uniform(0, 70), rng.uniform(0, 180)
    return ring_light(instrument, Ring(*map(float, shape)))


def _spikes(shape: tuple[int, ...], share: float, level: float, rng: np.random.Generator) -> NDArray:
    spikes = np.zeros(shape, np.float32)
    count = rng.poisson(share * spikes.size)
    spikes.flat[rng.integers(spikes.size, size=count)] = level * _log_uniform(rng, 0.01, 100, count)
    return spikes


@dataclass(frozen=True)
class VariedBatch(SimulatedBatch):
    crowded: bool = False  # more faint planets to learn from; validation then restores their rarity

    def _has(self, share: float, blemish: int) -> bool:
        return np.random.default_rng([self.description.seed, blemish]).random() < share

    @property
    def instrument(self) -> Instrument:
        instrument = self.bench.instrument
        if self._has(_NOISE_UNSTATED, 1):
            instrument = replace(instrument, camera=replace(instrument.camera, electrons_per_count=None))
        small = self.description.probes.amplitude_nm < 0.08 * self.description.wavelength_nm
        if small and instrument.fields is not None and self._has(_LINEAR_MODEL / 0.4, 2):
            odd = (instrument.fields[0::2] - instrument.fields[1::2]) / 2
            instrument = replace(instrument, fields=np.stack([odd, -odd], 1).reshape(instrument.fields.shape))
        return instrument

    def scenes(self) -> Iterator[tuple[int, NDArray, NDArray]]:
        from cdi_sim.scenes import speckle_cycle

        bench, rng = self.bench, np.random.default_rng([self.description.seed, self.seed])
        true = bench.instrument
        if self._has(_OTHER_PSF, 3):
            psf = _other_psf(true, rng)
            true = replace(true, psf=psf / psf[psf.shape[0] // 2, psf.shape[1] // 2])
        for number in self.numbers:
            speckles = speckle_cycle(bench, self.seed, number)
            for _ in range(_TRAINING_TAKES if self.crowded else 1):
                yield number, *self._take(speckles, true, rng)

    def _take(self, light: NDArray, true: Instrument, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """The frames and planets of one scene under these speckles."""
        level = float(light[0][true.region].mean())
        planets = random_planets(true, rng, int(rng.integers(3)), (3e-4 * level, 10 * level))
        if self.crowded and rng.random() < 0.6:
            planets = random_planets(true, rng, 4, (3e-4 * level, level), apart_lod=2.5)
        if rng.random() < _GLARE:
            planets = np.append(planets[:1], _glare(true, rng, level * _log_uniform(rng, 3, 1000)))
        light = light + planet_light(true, planets)
        if rng.random() < _RING:
            light += _ring(true, rng, level * _log_uniform(rng, 3e-3, 3))
        if self._has(_FLICKERING_SOURCE, 4):
            light *= 1 + rng.normal(0, _log_uniform(rng, 1e-4, 5e-3), (len(light), 1, 1))
        if self._has(_SPIKES, 5):
            light += _spikes(true.shape, 1e-3, level, rng) + _spikes(light.shape, 1e-4, level, rng)
        frames = expose(light, self.bench.camera, rng)
        if self._has(_NO_UNPROBED_FRAME, 6):
            frames[0] = np.nan
        return frames, planets


@dataclass(frozen=True)
class Varied:
    """No bench serves two splits."""

    seed: int = 0
    scenes_per_bench: int = 8
    instrument: None = None

    def batches(self, split: Split, scenes: int) -> list[VariedBatch]:
        seed, batches = split.seed(self.seed), []
        for numbers in spans(scenes, self.scenes_per_bench):
            rng = np.random.default_rng([seed, numbers.start])
            description, calibrated = random_description(rng), rng.random() > _UNCALIBRATED
            if split == Split.training and rng.random() < _WELL_SET_UP:
                description = _well_set_up(description, rng)
            batches.append(VariedBatch(description, seed, numbers, calibrated, crowded=split == Split.training))
        return batches

    def record(self) -> dict[str, Any]:
        return {"seed": self.seed, "scenes_per_random_bench": self.scenes_per_bench}
