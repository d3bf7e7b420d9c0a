"""Dig a dark hole from the daemon's `field` stream, while the same daemon keeps reporting a planet.

    python dark_hole.py [--steps N]

The simulator stands for the bench and its controller; the daemon is a process of its own. The loop is electric field
conjugation (Give'on et al. 2007). It moves the controller's own shape, and the daemon's probes ride on top of that.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from cdi_daemon.bridges.simulated import SimulatedBench
from cdi_daemon.client import Client
from cdi_daemon.files.instrument import write_instrument
from cdi_daemon.protocol import Detections, Field
from cdi_sim.bench import Bench
from cdi_sim.description import Planet
from cdi_sim.presets import preset

LOOP_GAIN = 0.7
REGULARISATION = 0.02  # of the strongest actuator's squared response
PATIENCE_S = 240  # a first start compiles the kernels


def hole_pixels(instrument):
    """One mirror can darken only one side of the star."""
    y_lod, x_lod = np.indices(instrument.shape) - np.array([instrument.star_y_px, instrument.star_x_px])[:, None, None]
    return instrument.region & (x_lod > 2 * instrument.sampling_px) & (abs(y_lod) < 7 * instrument.sampling_px)


def conjugating_command(jacobian, field):
    """The change of the mirror that best cancels `field`. Pixels that the probes do not measure are NaN: skip them."""
    measured = np.isfinite(field)
    matrix, wanted = (np.concatenate([part[measured].real, part[measured].imag]) for part in (jacobian, -field))
    normal = matrix.T.astype(float) @ matrix
    damping = REGULARISATION * normal.diagonal().max() * np.eye(len(normal))
    return np.linalg.solve(normal + damping, matrix.T @ wanted)


def next_cycle(client, after_base_id):
    """The first sound cycle taken since the mirror's last change. The daemon drops the one that the change cut."""
    detections = None
    while message := client.receive(PATIENCE_S):
        if isinstance(message, Detections):
            detections = message
            continue
        is_sound = detections and detections.cycle == message.cycle and not detections.fault
        if is_sound and message.base_id > after_base_id:
            return detections, message
    sys.exit("The daemon has stopped publishing.")


def dig(simulated, client, steps):
    """Yield, for each step, the true starlight in the hole and the cycle's detections."""
    bench, base_id = simulated.bench, -1
    hole = hole_pixels(bench.instrument)
    jacobian = bench.model.jacobian(hole)
    for _ in range(steps):
        detections, field = next_cycle(client, base_id)
        yield float(np.mean(abs(bench.field()[hole]) ** 2)), detections
        change_nm = LOOP_GAIN * conjugating_command(jacobian, field.array[hole])
        simulated.set_base(bench.base_nm + change_nm.reshape(bench.base_nm.shape))
        base_id = field.base_id


@contextlib.contextmanager
def bench_and_daemon():
    bench = Bench(
        preset("small", mirror={"actuators": 24}, aberrations={"drift": 0}, sky={"planets": [Planet(5.2, 3.1, 3e-5)]})
    )
    simulated = SimulatedBench(bench)
    with tempfile.TemporaryDirectory() as folder:
        write_instrument(bench.instrument, Path(folder, "instrument.fits"))
        at = {name: f"ipc://{folder}/{name}" for name in ("camera", "mirror", "command", "publish")}
        words = [sys.executable, "-m", "cdi_daemon", "run", "--instrument", f"{folder}/instrument.fits"]
        words += [word for name, endpoint in at.items() for word in (f"--{name}", endpoint)]
        with (
            simulated.bridge.running(at["camera"], at["mirror"], at["command"]),
            Client(at["publish"], Detections, Field) as client,
            subprocess.Popen(words, stdout=subprocess.DEVNULL) as daemon,
        ):
            try:
                yield simulated, client
            finally:
                daemon.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=12)
    steps = parser.parse_args().steps
    with bench_and_daemon() as (simulated, client):
        [truth] = simulated.bench.planets()
        print(f"The planet is at ({truth['x_px']:.1f}, {truth['y_px']:.1f}), contrast {truth['contrast']:.1e}")
        print("step  starlight  planets reported")
        for step, (starlight, detections) in enumerate(dig(simulated, client, steps)):
            planets = (f"({p.x_px:.1f}, {p.y_px:.1f}) {p.contrast:.1e}" for p in detections.planets)
            print(f"{step:4}  {starlight:9.1e}  {'; '.join(planets)}")


if __name__ == "__main__":
    main()
