"""The options that describe an ADI sequence, for `adi` and `vet`."""

import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdi_rtc.errors import InputError

if TYPE_CHECKING:
    from cdi_models.differential.sequence import Sequence

Angles = Annotated[
    Path | None,
    typer.Option(help="Degrees by which each frame turns counter-clockwise to put north up: FITS, text or CSV."),
]
Psf = Annotated[Path | None, typer.Option(help="The unocculted star. Contrast is the multiple of this image.")]
Wavelengths = Annotated[Path | None, typer.Option(help="One a channel, for a cube of (channels, frames, y, x).")]
Star = Annotated[
    str | None,
    typer.Option(metavar="X,Y", help="The star's pixel, from 0. Default: STAR_X and STAR_Y in the header, or n // 2."),
]


def fields(text: str) -> list[str]:
    """The items of a list, as people type one."""
    return re.split(r"\s*[,;\s]\s*", text.strip("()[] "))


def pair(text: str, option: str) -> tuple[float, float]:
    """Two numbers, as typed after `option`."""
    try:
        first, second = map(float, fields(text))
    except ValueError:
        first = second = math.nan
    if not (math.isfinite(first) and math.isfinite(second)):
        raise InputError(f"{option} needs two numbers with a comma between them, not {text!r}")
    return first, second


def load_sequence(
    cube: Path, angles: Path | None, psf: Path | None, wavelengths: Path | None, star: str | None, hint: str = ""
) -> "Sequence":
    """Read the files, or the cube's own extensions, and say so if the star seems not to be where it is taken to be."""
    from cdi_daemon.adi.folders import in_file
    from cdi_daemon.files.cubes import read_sequence
    from cdi_models.differential.centring import misplaced_star

    own = in_file(cube)
    angles, psf, wavelengths = angles or own.get("angles"), psf or own.get("psf"), wavelengths or own.get("wavelengths")
    if angles is None or psf is None:
        raise InputError(f"an ADI cube needs --angles and --psf{hint}")
    sequence = read_sequence(cube, angles, psf, wavelengths, pair(star, "--star") if star else None)
    if halo := misplaced_star(sequence):
        print(
            f"cdi-daemon: the star is taken to be at {sequence.star_x_px:g},{sequence.star_y_px:g}, but its halo is "
            f"centred near {halo[0]:g},{halo[1]:g}. If that is the star, give --star {halo[0]:g},{halo[1]:g}",
            file=sys.stderr,
        )
    return sequence
