from tests.offline.scans import scan, volumes  # noqa: F401
from tests.serving import server  # noqa: F401
