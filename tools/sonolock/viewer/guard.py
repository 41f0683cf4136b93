"""Keeps other web sites, and other users of this computer, away from the page."""

import re
import secrets
from hmac import compare_digest

from aiohttp import web
from aiohttp.typedefs import Handler

# Any port, so that the page can be reached through an SSH tunnel.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Every path starts with the secret.

    A browser is started with the ticket instead, which leads to the secret once: other users can
    read a command line.
    """

    def __init__(self) -> None:
        self.secret, self.ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._ticket_is_used = False

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not _OWN_HOST.fullmatch(host):  # a site can point its own name at this computer
            raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
        only_reads = request.method in ("GET", "HEAD") and "Upgrade" not in request.headers
        if origin != f"http://{host}" and not (origin is None and only_reads):
            raise web.HTTPForbidden(text="Only the viewer's own page may ask this.")
        key = request.rel_url.raw_path.removeprefix("/").partition("/")[0].encode(errors="replace")
        if compare_digest(key, self.secret.encode()):
            return await handler(request)
        if compare_digest(key, self.ticket.encode()) and not self._ticket_is_used:
            self._ticket_is_used = True
            raise web.HTTPSeeOther(f"/{self.secret}/")
        raise web.HTTPForbidden(text="Open the whole address that `sonolock view` printed.")


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
