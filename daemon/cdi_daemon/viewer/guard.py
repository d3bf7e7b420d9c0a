"""Keeps the stream from every page but the viewer's own."""

from aiohttp import web
from aiohttp.typedefs import Handler

from cdi_rtc.errors import InputError

# Any port is let in, since an SSH tunnel may change it. A name that merely resolves here is not (DNS rebinding).
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@web.middleware
async def own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    name, _, port = host.rpartition(":")
    if (name if port.isdigit() else host) not in _LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="The viewer answers only as 127.0.0.1 or localhost.")
    foreign_origin = request.headers.get("Origin", f"http://{host}") != f"http://{host}"
    foreign_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if foreign_origin or (foreign_site and request.path != "/"):  # a link from elsewhere may still open the page
        raise web.HTTPForbidden(text="The viewer answers only its own page.")
    return await handler(request)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def plain_refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
