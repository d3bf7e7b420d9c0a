"""Against ImageStreamIOWrap where it is installed, and otherwise against a stand-in."""

import contextlib
import importlib.util
import sys
import threading

import numpy as np
import pytest

from cdi_daemon.bridges.bridge import Bridge
from cdi_daemon.bridges.milk import MilkCamera, open_mirror, streams_folder
from tests.support import image_streams
from tests.support.in_process import refusal, succeed
from tests.support.operator import Operator, endpoints
from tests.support.waiting import until

PUSH = np.arange(6, dtype=np.float32).reshape(2, 3)
FLAT = np.full((2, 3), 0.25, np.float32)
OPTIONS = "bridge", "milk", "--frames", "camsci", "--max-stroke", "1"


class Milk:
    """A mirror of three channels, their sum, and a camera that shows that sum. Arrays here are [y, x]."""

    def __init__(self):
        self.streams = {}
        for name in "dm00disp", "dm00disp00", "dm00disp01", "dm00disp02", "camsci":
            self.create(name)
        self.write("dm00disp00", FLAT)

    def create(self, name):
        (streams_folder() / f"{name}.im.shm").unlink(missing_ok=True)
        image = importlib.import_module("ImageStreamIOWrap").Image()
        assert image.create(name, np.zeros((3, 2), np.float32, order="F")) == 0
        self.streams[name] = image

    def write(self, name, values):
        self.streams[name].write(values.T)

    def read(self, name):
        return self.streams[name].copy().T

    def run(self, stop):
        channels, summed = [f"dm00disp0{number}" for number in range(3)], None
        while not stop.wait(0.002):
            if (counts := [self.streams[name].md.cnt0 for name in channels]) != summed:
                self.write("dm00disp", sum(map(self.read, channels)))
                summed = counts
            self.write("camsci", self.read("dm00disp"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("milk")  # the library reads its name only once


@pytest.fixture
def milk(folder, monkeypatch):
    monkeypatch.setenv("MILK_SHM_DIR", str(folder))
    if "ImageStreamIOWrap" not in sys.modules and not importlib.util.find_spec("ImageStreamIOWrap"):
        monkeypatch.setitem(sys.modules, "ImageStreamIOWrap", image_streams)
    milk, stop = Milk(), threading.Event()
    thread = threading.Thread(target=milk.run, args=(stop,))
    thread.start()
    yield milk
    stop.set()
    thread.join()


@contextlib.contextmanager
def bridged(**options):
    with endpoints() as at, open_mirror("dm00disp02", **options) as mirror, Operator(at) as operator:
        grab = MilkCamera("camsci").grab
        with Bridge(grab, mirror.apply, actuators=mirror.actuators, max_stroke=9, base=mirror.base).running(*at):
            yield operator


def test_a_probe_is_scaled_and_rides_on_the_other_channels(milk):
    with bridged(scale=0.5) as operator:
        state = operator.set(1, PUSH)
        frame = operator.frame(lambda frame: frame.start_ns > state.time_ns)
        assert state.clipped or np.array_equal(frame.array, FLAT + PUSH / 2)
        milk.write("dm00disp01", FLAT)
        operator.state(lambda later: later.base_id > state.base_id)
        operator.frame(lambda frame: np.array_equal(frame.array, 2 * FLAT + PUSH / 2))
    assert not milk.read("dm00disp02").any() and np.array_equal(milk.read("dm00disp00"), FLAT)


def test_a_probe_that_would_leave_the_range_is_held_back(milk):
    with bridged(limits=(-5, 5)) as operator:
        assert operator.set(1, PUSH).clipped and not milk.read("dm00disp02").any()
        operator.set(-1, -PUSH)
        assert np.array_equal(milk.read("dm00disp02"), -PUSH)


def test_a_camera_that_restarts_is_followed(milk):
    camera = MilkCamera("camsci")
    milk.create("camsci")
    milk.write("dm00disp01", PUSH)
    until(lambda: (exposure := camera.grab()) and np.array_equal(exposure.counts, FLAT + PUSH))


def test_only_a_probe_is_ever_cleared(milk):
    assert "not a probe" in refusal(*OPTIONS, "--channel", "dm00disp00", "--clear")
    assert "not a mirror's channel" in refusal(*OPTIONS, "--channel", "dm00disp", "--clear")
    assert "several channels" in refusal(*OPTIONS, "--channel", "camsci", "--clear")
    assert "no stream" in refusal(*OPTIONS, "--channel", "dm00disp07", "--clear")
    with open_mirror("dm00disp02") as killed:
        killed.apply(PUSH)
        assert "another bridge" in refusal(*OPTIONS, "--channel", "dm00disp01", "--clear")
    succeed(*OPTIONS, "--channel", "dm00disp02", "--clear")
    assert not milk.read("dm00disp02").any() and np.array_equal(milk.read("dm00disp00"), FLAT)
