from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from cdi_rtc.errors import InputError
from cdi_rtc.psf import fwhm_px
from cdi_sim.adi.conditions import Conditions
from cdi_sim.adi.observation import observe

CALM = Conditions(frames=8, size_px=65, atmosphere_nm=0, jitter_lod=0, background_noise=0, peak_photons=1e15)


def observed(**changes):
    return observe(replace(CALM, **changes), np.random.default_rng(0))


def correlation(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def test_speckles_and_psf_grow_with_wavelength():
    cube, _, psf, _ = observed(wavelengths_nm=(1000, 1300), amplitude_error=0, coronagraph_leak=0)
    magnified = ndimage.map_coordinates(cube[0, 0], (np.indices((65, 65)) - 32) / 1.3 + 32)
    assert correlation(magnified, cube[1, 0]) > 0.99
    assert cube[1, 0].max() / magnified.max() == pytest.approx(1.3**-2, rel=0.1)
    assert fwhm_px(psf[1]) / fwhm_px(psf[0]) == pytest.approx(1.3, rel=0.02)
    assert psf.max(axis=(1, 2)) == pytest.approx(1, rel=1e-4)


def test_weak_phase_errors_give_symmetric_speckles_that_grow_as_their_square():
    pure = {"amplitude_error": 0, "coronagraph_leak": 0, "slow_nm": 0, "fast_nm": 0}
    weak, strong = (observed(static_nm=nm, **pure).cube[0, 0] for nm in (2, 4))
    assert correlation(weak, weak[::-1, ::-1]) > 0.99
    assert strong.sum() / weak.sum() == pytest.approx(4, rel=0.02)


def test_quasi_static_speckles_drift():
    frames = observed(frames=24).cube[0]
    assert np.std(frames[1] - frames[0]) < 0.7 * np.std(frames[-1] - frames[0])


def test_atmospheric_speckles_average_to_the_halo():
    alone = {"static_nm": 0, "slow_nm": 0, "fast_nm": 0, "amplitude_error": 0, "coronagraph_leak": 0}
    alone |= {"atmosphere_nm": 60, "seeing_scatter": 0, "wind_elongation": 1, "frames": 32}
    short, long = (observed(atmosphere_screens=count, **alone).cube[0, :, :24] for count in (1, 100))
    assert short.mean() == pytest.approx(long.mean(), rel=0.1)
    assert short.std(axis=0).mean() / long.std(axis=0).mean() == pytest.approx(10, rel=0.1)


def test_impossible_conditions_are_refused():
    with pytest.raises(InputError, match="wavelengths"):
        Conditions(wavelengths_nm=(1.6,))
    with pytest.raises(InputError, match="too many"):
        Conditions(frames=2000, size_px=512)


def test_a_wide_band_draws_speckles_out_radially():
    def radial_over_tangential(bandwidth):
        strip = observed(bandwidth=bandwidth, coronagraph_leak=0).cube[0, 0, 24:41, :10]
        return np.diff(strip, axis=1).std() / np.diff(strip, axis=0).std()

    assert radial_over_tangential(0.25) < 0.6 * radial_over_tangential(0)
