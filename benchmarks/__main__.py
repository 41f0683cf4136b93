"""Prints every speed figure beside its baseline: `python -m benchmarks`."""

import subprocess
import sys

from benchmarks.report import show

show([])
# A process each, so that one's memory and threads do not touch the next.
for topic in (
    "tracker",
    "engine",
    "round_trip",
    "service",
    "files",
    "analyse",
    "bridge",
    "volumes",
    "gpu",
):
    call = [sys.executable, "-m", f"benchmarks.{topic}"]
    table = subprocess.run(call, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(*table.splitlines()[2:], sep="\n", flush=True)
