"""The instrument file: one band of one bench, as FITS."""

import math
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cdi_daemon.files.fits import FitsFile, open_fits, without_spare_axes
from cdi_daemon.files.fits_stream import header_text, plain_text
from cdi_daemon.files.output import replacing
from cdi_rtc.errors import InputError
from cdi_rtc.instrument import MAX_PAIRS, MAX_SIDE_PX, Camera, Instrument

VERSION = 1
MAX_SAMPLING_PX = 100
MAX_ACTUATORS = 2**16

_GEOMETRY = {
    "WAVELEN": ("wavelength_m", "[m]"),
    "SAMPLING": ("sampling_px", "pixels per lambda/D"),
    "STAR_X": ("star_x_px", "[pixel] counted from 0"),
    "STAR_Y": ("star_y_px", "[pixel] counted from 0"),
}
_CAMERA = {
    "PEAK": ("peak_counts", "counts at the unocculted star's peak"),
    "EXPTIME": ("exposure_s", "[s] exposure at which PEAK holds"),
    "GAIN": ("electrons_per_count", "electrons per count"),
    "RDNOISE": ("read_noise_e", "electrons"),
    "SATURATE": ("saturation_counts", "counts"),
}
_CAMERA_IMAGES = {"DARK": "dark_counts", "FLAT": "flat", "BADPIX": "bad_pixels"}


def read_instrument(path: Path) -> Instrument:
    with open_fits(path) as file:
        return instrument_in(file)


def instrument_in(file: FitsFile) -> Instrument:
    """The instrument that an open file describes."""
    _check_version(file)
    geometry: dict = {name: file.number(keyword) for keyword, (name, _) in _GEOMETRY.items()}
    if missing := [keyword for keyword, (name, _) in _GEOMETRY.items() if geometry[name] is None]:
        raise InputError(f"{file.path} lacks {' and '.join(missing)} in its primary header")
    check_optics(geometry["wavelength_m"], geometry["sampling_px"], f"{file.path}: ")
    region, probes = file.image("REGION"), file.image("PROBES")
    for plane in region, file.image("PSF"):
        if max(plane.shape) > MAX_SIDE_PX:
            raise InputError(f"{plane} is {plane.shape}; the limit is {MAX_SIDE_PX} pixels a side")
    if math.prod(without_spare_axes(probes.shape, 3)[1:]) > MAX_ACTUATORS:
        raise InputError(f"{probes} is {probes.shape}; the limit is {MAX_ACTUATORS:,} actuators")
    camera: dict = {name: file.number(keyword) for keyword, (name, _) in _CAMERA.items()}
    camera |= {name: image.read(2) for key, name in _CAMERA_IMAGES.items() if (image := file.find(key))}
    parts: dict = {
        "probes": probes.read(3),
        "probe_unit": plain_text(str(probes.header.get("BUNIT") or "")),
        "fields": _fields(file),
        "psf": file.image("PSF").read(2),
        "region": np.nan_to_num(region.read(2)) != 0,
        "name": plain_text(str(file.header.get("INSTRUME", ""))),
    }
    try:
        return Instrument(camera=Camera(**camera), **(parts | geometry))
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None


def check_optics(wavelength_m: float | None, sampling_px: float | None, source: str = "") -> None:
    """A wavelength in the wrong unit would also lift the default limit on the mirror's stroke."""
    if wavelength_m is not None and not 1e-8 <= wavelength_m <= 1e-4:
        raise InputError(f"{source}the wavelength is {wavelength_m:g} m, but must be from 10 nm to 100 um")
    if sampling_px is not None and not 0 < sampling_px <= MAX_SAMPLING_PX:
        raise InputError(f"{source}the sampling must be above 0 and at most {MAX_SAMPLING_PX} pixels per lambda/D")


def _check_version(file: FitsFile) -> None:
    version = file.number("CDIVERS")
    if version is None:
        raise InputError(
            f"{file.path} is not an instrument file (it has no CDIVERS): make one with `cdi-daemon instrument --from`"
        )
    if version != VERSION:
        raise InputError(f"{file.path} has format version {version:g}; this release reads version {VERSION}")


def _fields(file: FitsFile) -> NDArray | None:
    if (image := file.find("FIELDS")) is None:
        return None
    shape = without_spare_axes(image.shape, 4)
    if len(shape) != 4 or shape[1] != 2 or shape[0] > 2 * MAX_PAIRS or max(shape) > MAX_SIDE_PX:
        raise InputError(
            f"{image} must be (2 x pairs, 2, y, x), real then imaginary part, with at most {MAX_PAIRS} pairs "
            f"and {MAX_SIDE_PX} pixels a side, not {image.shape}"
        )
    fields = np.empty((shape[0], *shape[2:]), np.complex64)
    for state, field in enumerate(fields):  # one at a time, so that they are held only once
        field.real, field.imag = image.values(2 * state * field.size, 2 * (state + 1) * field.size).reshape(shape[1:])
    return fields


def instrument_hdus(instrument: Instrument) -> fits.HDUList:
    primary = fits.PrimaryHDU()
    primary.header["CDIVERS"] = VERSION, "cdi-daemon instrument format"
    if instrument.name:
        primary.header["INSTRUME"] = header_text(instrument.name)
    for owner, keywords in (instrument, _GEOMETRY), (instrument.camera, _CAMERA):
        for keyword, (name, comment) in keywords.items():
            if (value := getattr(owner, name)) is not None:
                primary.header[keyword] = float(value), comment
    fields = instrument.fields
    images = {
        "PROBES": instrument.probes,
        "FIELDS": None if fields is None else np.stack([fields.real, fields.imag], 1),
        "PSF": instrument.psf,
        "REGION": instrument.region,
    } | {key: getattr(instrument.camera, name) for key, name in _CAMERA_IMAGES.items()}
    hdus = fits.HDUList([primary])
    for key, image in images.items():
        if image is not None:
            hdus.append(fits.ImageHDU(image.astype("u1") if image.dtype == bool else image, name=key))
    hdus["PROBES"].header["BUNIT"] = header_text(instrument.probe_unit)
    return hdus


def write_instrument(instrument: Instrument, path: Path, history: str = "") -> None:
    """`history` says what the file was made from."""
    hdus = instrument_hdus(instrument)
    for line in history.splitlines():
        hdus[0].header.add_history(header_text(line))
    with replacing(path) as draft:
        hdus.writeto(draft)
