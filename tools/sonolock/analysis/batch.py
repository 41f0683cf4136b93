"""Examining many inputs at once, in processes of one thread each."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from sonolock.analysis.findings import Findings
from sonolock.analysis.inputs import Input
from sonolock.analysis.scans import Progress, ScanOptions

# Each library reads its own as it is imported, which is before a new process runs any code of ours.
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMBA_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"),
)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def examine_all(
    inputs: Sequence[Input],
    options: ScanOptions,
    out: Path,
    jobs: int,
    progress: Progress,
    tell: Callable[[Findings], None],
) -> list[Findings]:
    """Return the findings in the inputs' order.

    `progress` is told how many inputs are done, and `tell` each one's findings as they come.
    The standard pools give up every job when one process dies, as it may in a decoder or for want
    of memory. Here that costs only the input that it was working on.
    """
    # The largest go first, so that no process is left with a long one when the others have ended.
    waiting = sorted(inputs, key=lambda one: -_size_bytes(one.path))[::-1]
    busy: dict[Connection, tuple[_Worker, Input]] = {}
    shares: dict[Input, float] = {}
    found: dict[Input, Findings] = {}
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                worker, one = idle.pop() if idle else _Worker(options, out), waiting.pop()
                busy[worker.pipe] = worker, one
                with suppress(OSError):  # if it has died, that shows when it is heard from
                    worker.pipe.send(one)
            ready = wait(list(busy))
            for worker, one in [job for pipe, job in busy.items() if pipe in ready]:
                try:
                    news = worker.pipe.recv()
                except (EOFError, OSError):
                    news = Findings(one, f"its process died, with the exit code {worker.stop()}")
                shares[one] = news if isinstance(news, float) else 1.0
                if isinstance(news, Findings):
                    found[one] = news
                    tell(news)
                    del busy[worker.pipe]
                    idle += [worker] * (not worker.pipe.closed)
            progress(sum(shares.values()))
    finally:
        for worker in (workers := [*idle, *(worker for worker, _ in busy.values())]):
            worker.pipe.close()  # so that all end at once
        for worker in workers:
            worker.stop()
    return [found[one] for one in inputs]


def _size_bytes(path: Path) -> int:
    try:
        return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    except OSError:  # its analysis will say why
        return 0


class _Worker:
    """A process that answers each input with its progress, and then with its findings."""

    def __init__(self, options: ScanOptions, out: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far = context.Pipe()
        self._process = context.Process(target=_work, args=(far, options, out), daemon=True)
        with _one_thread_each(), far:
            self._process.start()

    def stop(self) -> int | None:
        """Closing the pipe ends the process at its next report, so it leaves no scratch files."""
        self.pipe.close()
        self._process.join()
        return self._process.exitcode


def _work(pipe: Connection, options: ScanOptions, out: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    from sonolock.analysis.examining import examine  # a second, which the parent is spared

    told = 0.0

    def progress(share: float) -> None:
        nonlocal told
        if abs(share - told) > 0.002:
            pipe.send(told := float(share))

    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(examine(pipe.recv(), options, out, progress))


@contextmanager
def _one_thread_each() -> Iterator[None]:
    unset = [name for name in _THREAD_VARIABLES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
