"""`cdi-daemon bridge milk`."""

from typing import Annotated

import typer

from cdi_daemon.cli import _bridge as shared


def command(
    frames: Annotated[str, typer.Option(help="The science camera's stream, such as camsci1.")],
    channel: Annotated[str, typer.Option(help="An empty channel of the mirror, such as dm00disp08.")],
    max_stroke: shared.MaxStroke,
    scale: shared.Scale = 1.0,
    limits: shared.Range = None,
    lag_frames: shared.LagFrames = 1,
    camera: shared.CameraEndpoint = None,
    mirror: shared.MirrorEndpoint = None,
    command: shared.CommandEndpoint = None,
    keys: shared.Keys = None,
    clear: shared.Clear = False,
) -> None:
    """Serve a camera stream and a mirror channel of milk or CACAO to the daemon."""
    from cdi_daemon.bridges.milk import MilkCamera, open_mirror

    with open_mirror(channel, scale=scale, limits=shared.checked_limits(max_stroke, scale, limits)) as adapter:
        if clear:
            shared.clear_probe(adapter)
        else:
            endpoints = camera, mirror, command
            shared.serve(MilkCamera(frames).grab, adapter, max_stroke / abs(scale), lag_frames, endpoints, keys)
