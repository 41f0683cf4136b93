"""The certificates and the access file in force, which can be renewed while the server runs."""

import asyncio
import logging
import time
from collections import deque
from typing import TYPE_CHECKING

import grpc

from sonolock.core.errors import InvalidInputError
from sonolock.server.logs import iso, log
from sonolock.server.security import Access, read_callers
from sonolock.server.settings import ServerSettings

if TYPE_CHECKING:
    from sonolock.server.tls import Certificates


class ServerCredentials:
    """Raises at once if a file cannot be used. Later, a bad file only fails its reload."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self.access = Access(read_callers(settings))
        self._certificates = self._read_certificates()
        # Renewed certificates wait here until gRPC, on a thread of its own, begins a handshake.
        self._renewed: deque[grpc.ServerCertificateConfiguration] = deque(maxlen=1)
        self.reload_failed = False

    @property
    def expiry_utc_s(self) -> dict[str, float]:
        """When `tls_cert` and `client_ca` expire, if they are set."""
        return self._certificates.expiry_utc_s if self._certificates else {}

    @property
    def expired(self) -> bool:
        """Whether the server's own certificate has run out, so that no client can connect."""
        return time.time() >= self.expiry_utc_s.get("tls_cert", float("inf"))

    def for_grpc(self) -> grpc.ServerCredentials | None:
        """Return the TLS credentials of the port, if the settings ask for TLS."""
        if self._certificates is None:
            return None
        return grpc.dynamic_ssl_server_credentials(
            self._certificates.configuration,
            # gRPC takes None for "no change", which its type stubs do not know.
            lambda: self._renewed.pop() if self._renewed else None,  # type: ignore[arg-type, return-value]
            require_client_authentication=self._settings.client_ca is not None,
        )

    async def reload(self) -> None:
        """Take up all the files as they are now or, if any of them is bad, none."""
        try:
            callers = await asyncio.to_thread(read_callers, self._settings)
            certificates = await asyncio.to_thread(self._read_certificates)
        except Exception as error:  # No file may stop a server that is treating a patient.
            self.reload_failed = True
            unforeseen = None if isinstance(error, InvalidInputError | OSError) else error
            log(logging.ERROR, "reload failed, old credentials kept", unforeseen, cause=str(error))
            return
        self._certificates, self.reload_failed = certificates, False
        if certificates:
            self._renewed.append(certificates.configuration)
        ended = self.access.replace(callers)
        expiry = {setting: iso(utc_s) for setting, utc_s in self.expiry_utc_s.items()}
        log(logging.INFO, "credentials reloaded", calls_ended=ended, expiry=expiry)

    def _read_certificates(self) -> "Certificates | None":
        settings = self._settings
        if settings.tls_cert is None or settings.tls_key is None:
            return None
        from sonolock.server.tls import read_certificates  # A server without TLS starts sooner.

        return read_certificates(settings.tls_cert, settings.tls_key, settings.client_ca)
