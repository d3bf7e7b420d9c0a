"""Folders of sequences.

A sequence is a subfolder with cube.fits, angles.*, psf.fits and perhaps wavelengths.*, or one FITS file with the
extensions ANGLES, PSF and perhaps WAVELENGTHS.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from astropy.io import fits

from cdi_daemon.files.cubes import read_sequence
from cdi_daemon.files.fits import is_fits_name, open_fits
from cdi_daemon.files.output import replacing
from cdi_models.differential.sequence import Sequence
from cdi_rtc.errors import InputError

PARTS = ("cube", "angles", "psf", "wavelengths")


@dataclass(frozen=True)
class Entry:
    """A sequence's subfolder or file. `shared` holds the files of parts that it may lack."""

    path: Path
    shared: dict[str, Path] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.name if self.path.is_dir() else re.sub(r"(?i)\.\w+(\.gz|\.fz)?$", "", self.path.name)

    def files(self) -> dict[str, Path]:
        return self.shared | (_in_folder(self.path) if self.path.is_dir() else in_file(self.path))

    def read(self, star_px: tuple[float, float] | None = None) -> Sequence:
        files = self.files()
        if lacking := [part for part in PARTS[:3] if part not in files]:
            raise InputError(f"{self.path} has no {' and no '.join(lacking)}")
        return read_sequence(files["cube"], files["angles"], files["psf"], files.get("wavelengths"), star_px)


def in_file(path: Path) -> dict[str, Path]:
    """The parts of a sequence that a FITS file holds."""
    with open_fits(path) as file:
        names = {hdu.name.lower() for hdu in file.hdus}
    return {part: path for part in PARTS if part == "cube" or part in names}


def _in_folder(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if (part := path.name.lower().partition(".")[0]) in files:
            raise InputError(f"{folder} has both {files[part].name} and {path.name}")
        if part in PARTS:
            files[part] = path
    return (in_file(files["cube"]) if "cube" in files else {}) | files


def entries(folder: Path, shared: dict[str, Path], skipped: Path | None = None) -> list[Entry]:
    """The sequences in `folder`, by name. Hidden files, the shared ones and `skipped` are none."""
    others = {path.resolve() for path in (*shared.values(), skipped) if path}
    paths = [
        path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and path.resolve() not in others
    ]
    if any(path.name.lower().startswith("cube.") for path in paths):
        raise InputError(f"{folder} holds one sequence, not a folder of them; name its cube")
    found = [Entry(path, shared) for path in paths if path.is_dir() or is_fits_name(path)]
    if not found:
        raise InputError(f"{folder} holds no sequence: no subfolder and no FITS file")
    named: dict[str, Entry] = {}
    for entry in found:
        if (first := named.setdefault(entry.name.casefold(), entry)) is not entry:
            raise InputError(f"{first.path} and {entry.path} would have their results in one folder; rename one")
    return found


def write_sequence(path: Path, sequence: Sequence, planets: np.ndarray) -> None:
    """One file, with a table of the planets that are in it."""
    header = fits.Header([("CDIVERS", 1), ("STAR_X", sequence.star_x_px), ("STAR_Y", sequence.star_y_px)])
    cube, psf = (each if sequence.channels > 1 else each[0] for each in (sequence.cube, sequence.psf))
    images = {"ANGLES": sequence.angles_deg, "PSF": psf, "WAVELENGTHS": sequence.wavelengths}
    hdus = [fits.ImageHDU(image, name=name) for name, image in images.items()]
    with replacing(path) as draft:
        fits.HDUList([fits.PrimaryHDU(cube, header), *hdus, fits.BinTableHDU(planets, name="PLANETS")]).writeto(draft)
