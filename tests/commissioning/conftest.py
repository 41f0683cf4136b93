from tests.serving import client, server  # noqa: F401
