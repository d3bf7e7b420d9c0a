"""The instrument file: one band of one bench, as FITS."""

from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cdi_daemon.files.fits import FitsFile, open_fits
from cdi_daemon.files.fits_stream import header_text, plain_text
from cdi_daemon.files.output import replacing
from cdi_rtc.errors import InputError
from cdi_rtc.instrument import MAX_SIDE_PX, Camera, Instrument

VERSION = 1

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
    if max((region := file.image("REGION")).shape) > MAX_SIDE_PX:
        raise InputError(f"{region} is {region.shape}; the limit is {MAX_SIDE_PX} pixels a side")
    camera: dict = {name: file.number(keyword) for keyword, (name, _) in _CAMERA.items()}
    camera |= {name: image.read(2) for key, name in _CAMERA_IMAGES.items() if (image := file.find(key))}
    probes = file.image("PROBES")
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
    parts = image.read(4)
    if parts.shape[1] != 2:
        raise InputError(f"{image} must be (2 x pairs, 2, y, x), real then imaginary part, not {image.shape}")
    return parts[:, 0] + 1j * parts[:, 1]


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
