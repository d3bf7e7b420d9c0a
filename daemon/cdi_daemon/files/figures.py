"""Figures as files, in the format that their name asks for."""

from pathlib import Path
from typing import TYPE_CHECKING

from cdi_daemon.files.output import replacing
from cdi_rtc.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENDINGS = (".png", ".pdf", ".svg")


def check_figure_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in _ENDINGS:
        raise InputError(f"{path} must end in one of {', '.join(_ENDINGS)}")


def write_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
