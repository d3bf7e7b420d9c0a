import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdi_rtc.errors import InputError
from cdi_rtc.instrument import Camera, cycle_probes
from cdi_sim.bench import Bench
from cdi_sim.camera import expose
from cdi_sim.description import Planet, Ring
from cdi_sim.injection import inject_planets, random_planets
from cdi_sim.presets import preset
from cdi_sim.scenes import make_scene, speckle_cycle
from cdi_sim.timeline import Timeline
from cdi_sim.variety import random_description

FRAME = {"width_px": 65, "height_px": 65, "sampling_px": 3}


def quiet(**changes):
    return Bench(preset("vortex", **{"frame": FRAME} | changes))


def misfit(bench):
    """How far the probed frames are from |E + FIELDS|^2, against what the probes change."""
    frames = bench.cycle()
    return np.std(frames[1:] - np.abs(bench.field() + bench.instrument.fields) ** 2) / np.std(frames[1:] - frames[0])


def brightest(image):
    return np.unravel_index(image.argmax(), image.shape)[::-1]


@pytest.mark.parametrize("kind", ["actuator", "gaussian", "sinc"])
def test_frames_follow_the_instruments_fields_and_the_probes_see_the_region(kind):
    bench = quiet(probes={"kind": kind, "amplitude_nm": 150}, aberrations={"phase_nm": 0.5, "amplitude": 0})
    assert misfit(bench) < 0.02
    assert max(np.abs(bench.mirror_path(probe)[0]).max() for probe in bench.instrument.probes) == pytest.approx(
        150, 0.2
    )
    odd = (bench.instrument.fields[::2] - bench.instrument.fields[1::2])[:, bench.instrument.region]
    singular = np.linalg.svd(np.stack([odd.real.T, odd.imag.T], axis=-1), compute_uv=False)
    assert np.median(singular[:, 1] / singular[:, 0]) > 0.3


@pytest.mark.parametrize(
    "errors",
    [
        {"mirror_gain": 1.2},
        {"probe_gains": (1, 1.3, 1)},
        {"mirror_shift": (0.2, 0)},
        {"mirror_rotation_deg": 5},
        {"influence_width": 1.1},
        {"star_offset_px": (2, 0)},
    ],
)
def test_model_errors_change_the_bench_but_not_its_instrument(errors):
    aberrations = {"phase_nm": 2, "amplitude": 0}
    right, wrong = quiet(aberrations=aberrations), quiet(aberrations=aberrations, errors=errors)
    assert np.array_equal(right.instrument.fields, wrong.instrument.fields)
    assert misfit(wrong) > 2 * misfit(right)


def test_single_frames_equal_the_cycle():
    bench = quiet(errors={"probe_gains": (1.1, 0.8, 1)}, sky={"planets": [Planet(4, 2, 1e-4)]})
    singly = [bench.expose(bench.instrument.mirror_shape(probe)) for probe in cycle_probes(3)]
    assert np.allclose(singly, bench.cycle(), rtol=1e-3, atol=1e-9)


def test_the_jacobian_digs_a_hole_through_the_base_shape():
    bench = quiet(region={"half": True, "inner_lod": 3, "outer_lod": 7})
    region = bench.instrument.region
    jacobian = bench.model.jacobian(region)
    inverse = np.linalg.pinv(np.vstack([jacobian.real, jacobian.imag]), rcond=1e-2)
    before = bench.light()[region].mean()
    for _ in range(4):
        field = bench.field()[region]
        bench.base_nm = bench.base_nm - (inverse @ np.append(field.real, field.imag)).reshape(32, 32)
    assert bench.light()[region].mean() < before / 300


def test_speckles_forget_themselves_in_the_drift_time_whatever_the_step():
    for steps in (1, 20):
        bench = quiet(aberrations={"drift": 1, "drift_time_s": 5, "knee_lod": 30})
        before = bench.field()
        for _ in range(steps):
            bench.advance(5 / steps)
        after = bench.field()
        assert np.vdot(before, after).real / np.vdot(before, before).real == pytest.approx(1 / np.e, abs=0.1)
        assert np.linalg.norm(after) == pytest.approx(np.linalg.norm(before), rel=0.15)


def test_the_field_turns_clockwise_by_the_angle():
    bench = quiet(sky={"planets": [Planet(6, 2, 0.1)], "rotation_deg_per_s": 9})
    assert brightest(bench.light()) == (32 + 18, 32 + 6)
    bench.advance(10)
    assert brightest(bench.light()) == (32 + 6, 32 - 18)
    assert bench.sky_light().max() == pytest.approx(0.1)


@pytest.mark.parametrize(("flip", "turns"), [(True, 0), (False, 1), (True, 2), (True, 3)])
def test_the_truth_follows_the_cameras_mounting(flip, turns):
    errors = {"camera_flip": flip, "camera_turns": turns, "star_offset_px": (1, -2)}
    bench = quiet(sky={"planets": [Planet(6, 2, 0.1)]}, errors=errors)
    [planet] = bench.planets()
    assert brightest(bench.light()) == (planet["x_px"], planet["y_px"]) != (51, 36)


def test_an_inclined_ring_has_its_size_and_ignores_the_probes():
    bench = quiet(sky={"rings": [Ring(8, 1e-5, inclination_deg=60)]})
    ring = bench.sky_light()
    assert (ring[32, 32:].argmax(), ring[32:, 32].argmax()) == (24, 12)
    assert np.allclose(bench.cycle() - quiet().cycle(), ring, atol=1e-9)
    assert ring.max() == pytest.approx(1e-5)


@pytest.mark.parametrize("electrons", [0, 5, 300, 1e5])
def test_counts_have_photon_and_read_noise(electrons):
    camera = Camera(1e6, electrons_per_count=4, read_noise_e=3, dark_counts=np.full((300, 300), 100.0))
    counts = expose(np.full((300, 300), electrons / 4e6), camera, np.random.default_rng(0))
    assert counts.mean() == pytest.approx(100 + electrons / 4, abs=4 * float(counts.std()) / 300)
    assert counts.var() == pytest.approx((electrons + 9) / 16, rel=0.02)


def test_the_camera_saturates_and_lists_only_some_hot_pixels():
    camera = {"peak_counts": 1e7, "saturation_counts": 150, "bad_pixels": 3}
    bench = quiet(camera=camera, errors={"hot_pixels": 2})
    assert bench.cycle().max() == 150
    hot = bench.record(np.zeros((65, 65))) > 0
    assert (hot.sum(), (hot & bench.instrument.camera.bad_pixels).sum()) == (5, 3)


def test_a_seed_decides_everything():
    one, same, other = (Bench(preset("small", seed=seed)) for seed in (1, 1, 2))
    for _ in range(2):
        frames = one.cycle()
        assert np.array_equal(frames, same.cycle())
        assert not np.allclose(frames, other.cycle(), rtol=0.5)


def test_scenes_are_reproducible_in_any_order_and_unrelated():
    bench = Bench(preset("small", aberrations={"knee_lod": 30}))
    first = make_scene(bench, 1, 2)
    bench.cycle()
    assert np.array_equal(first.frames, make_scene(bench, 1, 2).frames)
    images = [speckle_cycle(bench, *key)[0, bench.instrument.region] for key in [(1, 2), (2, 1), (1, 3), (0, 2)]]
    assert np.abs(np.corrcoef(images) - np.eye(4)).max() < 0.25


def test_planets_injected_into_counts_have_their_contrast_and_noise():
    instrument, rng = Bench(preset("small")).instrument, np.random.default_rng(0)
    planets = random_planets(instrument, rng, 1, (1e-5, 1e-5))
    planets["x_px"], planets["y_px"] = 40, 20
    peaks = inject_planets(np.full((400, 64, 64), 50, ">u2"), instrument, planets, rng)[:, 20, 40]
    assert peaks.mean() == pytest.approx(50 + 300, abs=2)
    assert peaks.var() == pytest.approx(300 / 4, rel=0.25)
    with pytest.raises(InputError, match="no room"):
        random_planets(instrument, rng, 500, (1e-5, 1e-4))


def test_an_exposure_that_straddles_a_move_is_a_blend():
    bench = quiet(timing={"lag_s": 0.5})
    timeline, probe = Timeline(bench), bench.instrument.probes[0]
    assert not timeline.move(1.25, probe)
    for start_s, share in enumerate([0, 0.25, 1]):
        assert np.allclose(
            timeline.light(start_s, start_s + 1), share * bench.light(probe) + (1 - share) * bench.light()
        )
    assert timeline.move(3, probe * 1000)


def test_a_settling_mirror_passes_through_the_shapes_between():
    bench = quiet(timing={"settling_s": 1})
    timeline, probe = Timeline(bench), bench.instrument.probes[0]
    timeline.move(0, probe)
    assert np.allclose(timeline.light(0.295, 0.305), bench.light(0.3 * probe), rtol=1e-3)
    assert np.allclose(timeline.light(1, 2), bench.light(probe))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_any_random_bench_makes_scenes(seed):
    bench = Bench(random_description(np.random.default_rng(seed)))
    scene = make_scene(bench, seed, 0, planet_count=2)
    assert scene.frames.shape == (bench.instrument.states, *bench.instrument.shape)
    assert np.isfinite(scene.frames).all()
    assert all(bench.instrument.region[round(y_px), round(x_px)] for x_px, y_px, _ in scene.planets)
