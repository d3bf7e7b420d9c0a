"""`cdi-daemon view`"""

from pathlib import Path
from typing import Annotated

import typer

from cdi_rtc.errors import InputError

_NICENESS = 5  # the loop comes first


def command(
    recording: Annotated[Path | None, typer.Argument(help="A recording to open, instead of a live daemon.")] = None,
    subscribe: Annotated[str | None, typer.Option(metavar="ENDPOINT", help="The daemon's --publish.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks a free one.")] = 8765,
    model: Annotated[Path | None, typer.Option(help="The live daemon's --model, to explain its labels.")] = None,
    open_browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Show a live daemon or a recording in a browser."""
    if (recording is None) == (subscribe is None):
        raise InputError("give either a recording or --subscribe ENDPOINT")
    if recording and model:
        raise InputError("--model is for a live daemon: a recording holds its own")

    import asyncio
    import os
    import threading
    import webbrowser

    from cdi_daemon.files.model import read_model
    from cdi_daemon.viewer.live import LiveSource
    from cdi_daemon.viewer.server import serve

    def announce(address: str) -> None:
        print(f"The viewer is at {address}", flush=True)
        if open_browser:  # some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    if recording:
        from cdi_daemon.viewer.recorded import RecordedSource

        asyncio.run(serve(RecordedSource(recording), port, announce))
    else:
        os.nice(_NICENESS)
        asyncio.run(serve(LiveSource(str(subscribe), read_model(model)), port, announce))
