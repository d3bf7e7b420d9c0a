from cdi_daemon.protocol import Detections
from tests.support.live import finds, live, noisy_bench, noisy_render


def test_a_live_daemon_names_a_flipped_camera_and_recovers_when_it_is_put_right():
    bench, flipped = noisy_bench(), [True]
    render, [planet] = noisy_render(bench), bench.planets()
    with live(bench.instrument, lambda *state: render(*state)[:, :: -1 if flipped else 1], period_s=0.002) as served:
        served.until(Detections, lambda cycle: "mirrored in x" in (cycle.fault or ""))
        assert all(cycle.fault and not cycle.planets for cycle in served.take(Detections, 10))
        flipped.clear()
        served.until(Detections, lambda cycle: not cycle.fault and finds(cycle, planet["x_px"], planet["y_px"]))
