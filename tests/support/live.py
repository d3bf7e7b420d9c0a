"""A real daemon process against a bench that the test steps, on small frames."""

import contextlib
import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np

from bench.faulty_bench import FaultyBench
from bench.served_bench import ServedBench
from bench.soak import known_scenes
from cdi_daemon.files.instrument import write_instrument
from cdi_daemon.protocol import Detections, Field, Incoherent, Injected, Status, Tracks

exact_scenes = functools.cache(known_scenes)


@functools.cache
def noisy_bench(**frame):
    """The simulator's small bench, without drift."""
    from cdi_sim.bench import Bench
    from cdi_sim.presets import preset

    return Bench(preset("small", aberrations={"drift": 0}, frame=frame))


def noisy_render(bench):
    from cdi_rtc.instrument import state_index

    light = bench.starlight_cycle() + bench.sky_light()
    return lambda probe, base_id: bench.record(light[state_index(probe or 0)])


def finds(message, x_px, y_px):
    return any(np.hypot(planet.x_px - x_px, planet.y_px - y_px) < 1 for planet in message.planets)


class Live(ServedBench):
    def take(self, kind, count):
        return list(itertools.islice(self.messages(kind), count))

    def until(self, kind, holds=lambda message: True):
        return next(message for message in self.messages(kind) if holds(message))

    def fresh(self, kind=Detections):
        """From a cycle that has yet to begin."""
        cycles = self.ask("status").cycles
        return self.until(kind, lambda message: message.cycle > cycles)


@contextlib.contextmanager
def bench_alone(instrument, render, settings="", period_s=0.0, **bench):
    """The bench, and the options that give a daemon its files. The folder has a short name, as ipc needs."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_instrument(instrument, folder / "instrument.fits")
        (folder / "settings.toml").write_text(f'instrument = "instrument.fits"\n{settings}')
        faulty = FaultyBench(render, np.random.default_rng(0), **{"blends": 0.3} | bench)
        with Live(faulty, folder, Detections, Field, Incoherent, Injected, Status, Tracks, period_s=period_s) as served:
            yield served, ("--settings", folder / "settings.toml")


@contextlib.contextmanager
def live(instrument, render, settings="", **bench):
    """A daemon that is publishing."""
    with (
        bench_alone(instrument, render, settings, **bench) as (served, options),
        served.daemon(*options, active="visits" not in bench),
    ):
        served.until(Detections)
        yield served
