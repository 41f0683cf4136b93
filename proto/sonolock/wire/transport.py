"""What both ends of a connection must agree on, beside the messages."""

import ipaddress
import re

from sonolock.core.errors import InvalidInputError

SESSION_KEY = "sonolock-session-id"
FEEDER_KEY = "sonolock-feeder-id"
AUTHORIZATION_KEY = "authorization"

# A 640x480 grey frame is one message. Copying larger ones would hold up other streams.
CHUNK_BYTES = 512 * 1024

# A frozen peer is noticed in about five seconds. Without the ping's own time-out it takes sixty.
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
)


def check_session_id(session_id: str) -> str:
    """Refuse an id that could not be metadata and part of a file's name."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", session_id):
        raise InvalidInputError(
            f"a session's id (metadata {SESSION_KEY}) is 1 to 64 ASCII letters, digits, '_', '.' "
            f"or '-', and starts with a letter or digit, not {session_id[:65]!r}"
        )
    return session_id


def is_loopback(host: str) -> bool:
    """Whether only this computer can reach an address. No name but localhost counts."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def reuse_large_buffers() -> None:
    """Have the allocator keep frame-sized buffers, which cost a hundred page faults to get anew.

    glibc hands them back to the kernel each time, until it has seen a larger block freed.
    """
    bytes(30 << 20)
