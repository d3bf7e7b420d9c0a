from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.faulty_bench import PERIOD_NS, FaultyBench
from cdi_daemon.protocol import Frame, Mirror
from cdi_rtc.errors import InputError
from cdi_rtc.sequencer.active import ActiveSequencer
from cdi_rtc.sequencer.events import Command, Drop, Publish, SequenceSettings, Take
from cdi_rtc.sequencer.listening import ListeningSequencer

PAIRS = (0, 1, -1, 2, -2)


class Rig:
    """A sequencer wired to a bench whose images say what they truly show."""

    def __init__(self, settings=SequenceSettings(), seed=0, mirror_delay=0, **bench):  # noqa: B008
        self.bench = FaultyBench(lambda *truth: np.array(truth, float), np.random.default_rng(seed), **bench)
        self.sequencer = ListeningSequencer(2, settings) if "visits" in bench else ActiveSequencer(2, settings, "us")
        self.cycles, self.drops, self.commands, self.taken = [], Counter(), [], None
        self._mirror_delay, self._in_transit = mirror_delay, []

    @property
    def now_s(self):
        return self.bench.periods * PERIOD_NS / 1e9

    def run(self, frames, camera=True):
        for _ in range(frames):
            self.deliver([message for message in self.bench.expose() if camera or isinstance(message, Mirror)])
            self.act(self.sequencer.on_tick(self.now_s))
        return self

    def deliver(self, messages):
        for message in messages:
            if isinstance(message, Frame):
                self.act(self.sequencer.on_frame(message, self.now_s))
            else:
                self._in_transit.append((self.bench.periods + self._mirror_delay, message))
            while self._in_transit and self._in_transit[0][0] <= self.bench.periods:
                self.act(self.sequencer.on_mirror(self._in_transit.pop(0)[1], self.now_s))

    def act(self, actions):
        answers = []
        for action in actions:
            match action:
                case Command():
                    self.commands.append(action)
                    answers += self.bench.obey("us", action.command_id, action.probe, action.hold_s)
                case Take():
                    assert action.first == (self.taken is None)
                    self.taken = [*(self.taken or []), action]
                case Publish():
                    assert [take.last for take in self.taken] == [False] * (len(self.taken) - 1) + [True]
                    self.cycles.append(self.taken)
                    self.taken = None
                case Drop():
                    self.drops[action.cause] += 1
                    self.taken = None
        self.deliver(answers)

    def assert_pure(self):
        wanted = sorted(self.sequencer.visits * self.sequencer.settings.frames_per_state)
        for cycle in self.cycles:
            assert sorted(take.mirror.probe for take in cycle) == wanted
            assert all(take.frame.array[0] == take.mirror.probe for take in cycle)
            assert len({take.frame.array[1] for take in cycle}) == 1
        used = [id(take.frame) for cycle in self.cycles for take in cycle]
        assert len(used) == len(set(used))


@pytest.mark.parametrize("mode", [{}, {"visits": PAIRS}, {"visits": PAIRS, "mirror_delay": 7}])
def test_a_healthy_bench_loses_only_the_blends(mode):
    rig = Rig(**mode).run(1000)
    rig.assert_pure()
    assert len(rig.cycles) >= 98
    assert not rig.drops


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    listening=st.booleans(),
    order=st.sampled_from(["pairs", "mirrored"]),
    unprobed=st.booleans(),
    frames=st.integers(1, 2),
    tags=st.booleans(),
    delay=st.sampled_from([0, 0, 1, 3]),
)
def test_no_cycle_is_mixed_whatever_goes_wrong_and_the_loop_recovers(
    seed, listening, order, unprobed, frames, tags, delay
):
    chosen = SequenceSettings(frames_per_state=frames, order=order, unprobed=unprobed, timeout_s=0.2)
    mode = {"visits": chosen.visits(2), "dwell": frames + 1} if listening else {}
    rig = Rig(chosen, seed, delay, rate=0.01, tags_frames=tags, **mode).run(600)
    rig.bench.rate, before = 0, len(rig.cycles)
    rig.run(300).assert_pure()
    assert len(rig.cycles) >= before + 2


def test_the_next_command_goes_before_the_frames_work():
    sequencer = ActiveSequencer(2, SequenceSettings(), "us")
    sequencer.on_frame(Frame(stream="", frame_id=0, start_ns=0, end_ns=1), 0)
    (command,) = sequencer.on_mirror(Mirror(seq=0, time_ns=0, probe=0), 0)
    sequencer.on_mirror(Mirror(seq=0, time_ns=0, probe=0, owner="us", command_id=command.command_id), 0)
    actions = sequencer.on_frame(Frame(stream="", frame_id=1, start_ns=1, end_ns=2), 0)
    assert [type(action) for action in actions] == [Command, Take]


@pytest.mark.parametrize("mode", [{}, {"visits": SequenceSettings(order="mirrored").visits(2), "dwell": 1}])
def test_the_mirrored_order_gives_every_state_the_same_mean_time(mode):
    rig = Rig(SequenceSettings(order="mirrored"), blends=0, **mode).run(100)
    times = [[take.frame.frame_id for take in rig.cycles[-1] if take.mirror.probe == probe] for probe in PAIRS]
    assert len({sum(pair) for pair in times}) == 1


def test_frames_within_the_settling_time_are_not_used():
    rig = Rig(SequenceSettings(settle_s=0.01)).run(200)
    delays_ns = [take.frame.start_ns - take.mirror.time_ns for cycle in rig.cycles[1:] for take in cycle]
    assert 10**7 <= min(delays_ns) <= max(delays_ns) < 10**7 + PERIOD_NS


@pytest.mark.parametrize("visits", [(0, -2, 2, 1, -1), (0, 1, 0, -1, 0, 2, 0, -2), (0,) * 40 + PAIRS[1:]])
def test_listening_takes_other_orders_and_the_latest_unprobed_frame(visits):
    rig = Rig(visits=visits).run(20 * len(visits))
    rig.assert_pure()
    assert len(rig.cycles) >= 9
    assert all(cycle[1].frame.frame_id - cycle[0].frame.frame_id == 2 for cycle in rig.cycles)


def test_a_lost_frame_costs_a_listener_that_cycle_and_is_counted():
    rig = Rig(visits=PAIRS).run(23).run(1, camera=False).run(27)
    assert [cycle[0].frame.frame_id for cycle in rig.cycles] == [2, 12, 32, 42]
    assert (rig.drops, rig.sequencer.irregular) == ({"incomplete": 1}, {"lost_frames": 1})


@pytest.mark.parametrize(
    ("change", "cause"), [({"base_id": 5}, "base_changed"), ({"clipped": True, "base_id": 0}, "clipped")]
)
@pytest.mark.parametrize("mode", [{}, {"visits": PAIRS}])
def test_a_moved_base_or_clipping_drops_the_cycle(mode, change, cause):
    rig = Rig(**mode).run(25)
    rig.bench.move(**change)
    rig.bench._visits = ()
    rig.run(4).assert_pure()
    assert rig.drops == {cause: 1}


def test_a_cycle_waits_for_word_that_the_mirror_held_still():
    rig = Rig(visits=PAIRS).run(10)
    assert not rig.cycles
    rig.bench._visits = ()
    assert len(rig.run(40).cycles) == 1


def test_a_frame_that_names_the_mirrors_state_is_published_at_once():
    assert len(Rig(visits=PAIRS, tags_frames=True).run(10).cycles) == 1


def test_the_probe_is_cleared_when_the_camera_stops_and_the_hold_is_renewed():
    rig = Rig(SequenceSettings(unprobed=False)).run(25).run(1000, camera=False)
    assert (rig.bench.mirror.probe, rig.sequencer.state) == (0, "waiting for the camera")
    assert [command.probe for command in rig.commands[-4:]] == [0] * 4
    assert len(rig.run(100).cycles) > 10


def test_pausing_releases_the_mirror_and_sends_nothing_more():
    rig = Rig().run(25)
    rig.act(rig.sequencer.interrupt("paused", rig.now_s, pause=True))
    assert (rig.commands[-1].probe, rig.commands[-1].hold_s, rig.sequencer.holds_mirror) == (0, 0, False)
    sent = len(rig.commands)
    assert len(rig.run(500).commands) == sent


def test_a_mirror_that_another_holds_is_left_alone():
    rig = Rig()
    rig.bench.obey("them", 1, 1, 9)
    rig.run(100)
    assert (rig.commands, rig.cycles, rig.sequencer.state) == ([], [], "another program holds the mirror")


@pytest.mark.parametrize("order", [(0, 1, -1), (0, 1, -1, 2, -2, 3), "random"])
def test_an_order_that_does_not_fit_is_refused(order):
    with pytest.raises(InputError, match="order must"):
        SequenceSettings(order=order).visits(2)
