"""The viewer's routes. None changes anything, here or in the daemon."""

import asyncio
import contextlib
import io
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from aiohttp import web
from matplotlib import colormaps

from cdi_daemon.display.focal_plane import FocalPlane
from cdi_daemon.display.images import COLOUR_MAPS
from cdi_daemon.display.tables import tracks_table
from cdi_daemon.viewer import guard, inspection, updates
from cdi_daemon.viewer.moment import Source, When
from cdi_rtc.errors import InputError

PAGE = Path(__file__).with_name("page")

_MAX_REQUEST_LINE = 2**19  # an EPICX candidate's features take 12 kB, and 280 kB at the most

Query = TypeVar("Query")


class _Place(When, kw_only=True):
    cycle: Annotated[int, msgspec.Meta(ge=0)]
    x_lod: float
    y_lod: float
    features: bytes = b""  # float32. The page hands them back, so that a paused one can still ask.


def _query(request: web.Request, kind: type[Query]) -> Query:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


class _Routes:
    def __init__(self, source: Source) -> None:
        self._source = source

    async def page(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / "index.html")

    async def setup(self, _: web.Request) -> web.Response:
        steps = np.linspace(0, 1, 256)
        colours = {image: colormaps[name](steps, bytes=True).tolist() for image, name in COLOUR_MAPS.items()}
        return _json({"colours": colours, "length": self._source.length})

    async def update(self, request: web.Request) -> web.Response:
        moment = await self._source.moment(_query(request, When))
        return web.Response(body=updates.encode(moment, self._source.details))

    async def inspection(self, request: web.Request) -> web.Response:
        source, place = self._source, _query(request, _Place)
        cycles = source.history(place, place.cycle) if source.details else []
        plane = FocalPlane.of(source.details) if source.details else FocalPlane(1, 0, 0)
        history = inspection.history(cycles, plane, (place.x_lod, place.y_lod))
        features = np.frombuffer(place.features, "<f4", len(place.features) // 4)
        explanation = await asyncio.to_thread(inspection.explanation, source.model, features)  # the first is slow
        return _json({"history": history, **explanation})

    async def tracks(self, request: web.Request) -> web.Response:
        tracks_table(self._source.tracks(_query(request, When))).write(text := io.StringIO(), format="ascii.csv")
        download = {"Content-Disposition": 'attachment; filename="tracks.csv"'}
        return web.Response(text=text.getvalue(), content_type="text/csv", headers=download)


def application(source: Source) -> web.Application:
    routes = _Routes(source)
    app = web.Application(middlewares=[guard.own_page_only, guard.plain_refusals])
    app.on_response_prepare.append(guard.add_headers)
    app.router.add_get("/", routes.page)
    app.router.add_static("/page", PAGE)
    app.router.add_get("/api/setup", routes.setup)
    app.router.add_get("/api/update", routes.update)
    app.router.add_get("/api/inspection", routes.inspection)
    app.router.add_get("/api/tracks.csv", routes.tracks)
    return app


async def serve(source: Source, port: int, announce: Callable[[str], None]) -> None:
    """Serve on loopback until SIGTERM or SIGINT. `announce` is given the page's address."""
    runner = web.AppRunner(application(source), access_log=None, shutdown_timeout=1, max_line_size=_MAX_REQUEST_LINE)
    await runner.setup()
    running = asyncio.ensure_future(source.run())
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, running.cancel)
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise InputError(f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); try --port 0") from None
        announce(f"http://127.0.0.1:{runner.addresses[0][1]}/")
        with contextlib.suppress(asyncio.CancelledError):
            await running
    finally:
        await runner.cleanup()
