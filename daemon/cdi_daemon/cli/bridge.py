"""`cdi-daemon bridge`, with no controller named."""

from typing import Annotated

import typer

from cdi_rtc.errors import InputError


def command(controller: Annotated[str, typer.Argument(help="pyrtc or milk; each has its own --help.")]) -> None:
    """Serve a real-time controller's camera and mirror to the daemon: `bridge pyrtc` or `bridge milk`."""
    raise InputError(f"there is no bridge for {controller!r}; choose pyrtc or milk, or write one on the Bridge class")
