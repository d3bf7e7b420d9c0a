import numpy as np
import pytest

from cdi_rtc.errors import InputError
from cdi_sim import cache, dark_hole, digging
from cdi_sim.bench import Bench
from cdi_sim.presets import preset


@pytest.fixture
def digs(tmp_path, monkeypatch):
    """The descriptions dug for, starting from an empty cache."""
    dug = []
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(dark_hole, "dig", lambda description: dug.append(description) or digging.dig(description))
    dark_hole._commands_nm.cache_clear()
    return dug


def in_a_new_process(**changes):
    dark_hole._commands_nm.cache_clear()
    return dark_hole.dark_hole_nm(preset("small-hlc", **changes))


def test_the_papers_hole_is_near_1e_9_and_its_speckles_near_1e_6():
    flawless, aberrated = Bench(preset("hlc", aberrations={"phase_nm": 0})), Bench(preset("hlc"))
    region = flawless.instrument.region
    assert flawless.light()[region].mean() < 1.5e-9
    assert flawless.light()[~region].mean() > 1e-6
    assert 0.6e-6 < aberrated.light()[region].mean() < 1.6e-6


def test_the_hole_holds_at_any_wavelength_and_through_model_errors():
    errors = {"mirror_shift": (0.3, 0), "mirror_gain": 1.2}
    bench = Bench(preset("small-hlc", wavelength_nm=1600, aberrations={"phase_nm": 0}, errors=errors))
    assert bench.light()[bench.instrument.region].mean() < 2e-8


def test_a_hole_is_dug_once_whatever_the_camera(digs):
    first = in_a_new_process()
    assert np.array_equal(first, in_a_new_process(seed=3, frame={"sampling_px": 2}, probes={"pairs": 2}))
    assert len(digs) == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"coronagraph": {"spot_radius_lod": 2.7}},
        {"mirror": {"coupling": 0.2}},
        {"dark_hole": {"outer_lod": 5}},
        {"telescope": {"pupil": "circular"}},
    ],
)
def test_other_optics_do_not_get_the_cached_hole(digs, changes):
    assert not np.array_equal(in_a_new_process(), in_a_new_process(**changes))
    assert len(digs) == 2


@pytest.mark.parametrize("kept_bytes", [0, 3, 500])
def test_a_damaged_cache_is_dug_again(digs, tmp_path, kept_bytes):
    first = in_a_new_process()
    [stored] = (tmp_path / "cdi-daemon").glob("dark-hole-*")
    stored.write_bytes(stored.read_bytes()[:kept_bytes])
    assert np.array_equal(first, in_a_new_process())
    assert np.array_equal(first, in_a_new_process())
    assert len(digs) == 2


def test_a_cache_that_cannot_be_written_is_no_obstacle(digs, tmp_path):
    (tmp_path / "cdi-daemon").touch()
    assert np.isfinite(in_a_new_process()).all()


def test_a_hole_out_of_reach_is_refused(digs):
    with pytest.raises(InputError, match="dark hole reached"):
        in_a_new_process(mirror={"actuators": 8}, dark_hole={"outer_lod": 4, "contrast": 1e-11})
