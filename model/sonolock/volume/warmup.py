"""Getting the kernels ready before the first volume."""

import functools
import importlib
import subprocess
import sys

_MODULE = "sonolock.volume.tracker"


@functools.cache
def warm_up() -> None:
    """Load every kernel that tracking uses. Call it from a worker thread.

    Importing the tracker is enough, but the first import after an install compiles, and holds
    the GIL for seconds. A child process fills the cache first, so other streams keep running.
    """
    if _MODULE not in sys.modules:
        subprocess.run([sys.executable, "-P", "-c", f"import {_MODULE}"], check=False)
    importlib.import_module(_MODULE)
