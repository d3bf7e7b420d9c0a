import runpy
import shlex
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.in_process import attempt
from tests.support.operator import EXAMPLES, Operator, endpoints


def test_a_dark_hole_is_dug_from_the_field_stream_while_the_planet_stays_detected():
    example = runpy.run_path(str(EXAMPLES / "dark_hole.py"))
    with example["bench_and_daemon"]() as (simulated, client):
        starlight, cycles = zip(*example["dig"](simulated, client, 10), strict=True)
    [truth] = simulated.bench.planets()
    assert starlight[-1] < starlight[0] / 1000
    for cycle in cycles[2:]:
        [planet] = cycle.planets
        assert np.hypot(planet.x_px - truth["x_px"], planet.y_px - truth["y_px"]) < 0.5
        assert planet.contrast == pytest.approx(truth["contrast"], rel=0.15)


class DataStream:
    """As much of catkit2's as the example uses."""

    def __init__(self, data, changed=lambda: None):
        self._frames, self._arrived, self._changed = [data], threading.Condition(), changed

    @property
    def newest_available_frame_id(self):
        return len(self._frames) - 1

    def submit_data(self, data):
        with self._arrived:
            self._frames.append(data)
            self._arrived.notify_all()
        self._changed()

    def get_frame(self, frame_id, wait_time_in_ms):
        with self._arrived:
            if not self._arrived.wait_for(lambda: frame_id < len(self._frames), wait_time_in_ms / 1e3):
                raise RuntimeError("Waiting time has expired.")
        return SimpleNamespace(id=frame_id, data=self._frames[frame_id])

    def get_latest_frame(self):
        return self.get_frame(self.newest_available_frame_id, 0)

    def get(self):
        return self._frames[-1]


class TwoMirrors:
    device_actuator_mask, dm_shape = np.array(2 * [[[False, True], [True, True]]]), (2, 2)
    channels = "correction", "probe"

    def __init__(self):
        self.total_surface, self.total_voltage = DataStream(np.zeros(6)), DataStream(np.full(6, 0.5))
        self.correction, self.probe = (DataStream(np.zeros(6), self._send) for _ in self.channels)

    def _send(self):
        self.total_surface.submit_data(np.clip(self.correction.get() + self.probe.get(), -20, 20))
        self.total_voltage.submit_data(np.floor(16 * (0.5 + self.total_surface.get() / 40)) / 16)  # a coarse converter

    def dm_maps_to_command(self, maps):
        return maps[self.device_actuator_mask]

    def apply_shape(self, channel, command):
        getattr(self, channel).submit_data(command)


def test_the_catkit2_example_probes_one_mirror_on_its_own_channel():
    mirror, images = TwoMirrors(), DataStream(np.zeros((2, 3)))
    camera = SimpleNamespace(images=images, is_acquiring=DataStream([1]))
    testbed = SimpleNamespace(get_service={"camera": camera, "dm": mirror}.get)
    bridge = runpy.run_path(str(EXAMPLES / "catkit2_bridge.py"))["make_bridge"](
        testbed, "camera", "dm", "probe", scale=0.5, max_stroke=10, device=1
    )
    push = np.array([[0, 2], [4, 6]], np.float32)
    with endpoints() as at, bridge.running(*at), Operator(at) as operator:
        assert not operator.set(1, push).clipped
        assert mirror.total_surface.get().tolist() == [0, 0, 0, 1, 2, 3]
        while not operator.camera.poll(0):
            images.submit_data(np.ones((2, 3)))
            time.sleep(0.005)
        assert operator.frame().array.sum() == 6
        mirror.apply_shape("correction", np.full(6, 19.0))
        assert operator.state(lambda state: state.base_id).clipped
    assert mirror.total_surface.get().tolist() == 6 * [19]


@pytest.mark.parametrize(
    ("unit", "key"), [("bridge", "ExecStart"), ("bridge", "ExecStopPost"), ("daemon", "ExecStart")]
)
def test_the_systemd_units_use_options_that_exist(unit, key):
    lines = (EXAMPLES / "systemd" / f"cdi-{unit}.service").read_text().replace("\\\n", " ").splitlines()
    [command] = (line for line in lines if line.startswith(f"{key}="))
    for line in lines:
        if line.startswith("Environment="):
            name, value = shlex.split(line.removeprefix("Environment="))[0].split("=", 1)
            command = command.replace(f"${name}", value)
    words = command.split()[1:]
    named = words[:2] if unit == "bridge" else words[:1]
    options = attempt(*named, "--help").out.split()
    assert all(word in options for word in words if word.startswith("--"))
    assert ("--clear" in words) == (key == "ExecStopPost")
