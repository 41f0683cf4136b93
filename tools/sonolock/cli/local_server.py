"""A `sonolock serve` of one's own, on a free port, for as long as it is needed."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Self

from sonolock.core.errors import PreconditionError
from sonolock.server.settings import ENVIRONMENT_PREFIX

_READY = re.compile(r"Sonolock is ready on ([^,\s]+)(?:, metrics on (\S+))?")


class LocalServer:
    """A child process, which ends with its parent. Keywords are settings, such as `preset`."""

    def __init__(self, **settings: object) -> None:
        # The site's own variables would give it that site's TLS, ports and recordings.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ENVIRONMENT_PREFIX)}
        for name, value in ({"port": 0} | settings).items():
            environment[ENVIRONMENT_PREFIX + name.upper()] = "" if value is None else str(value)
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sonolock.cli", "serve", "--until-eof"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            text=True,
        )
        ready = _READY.match(self.process.stdout.readline()) if self.process.stdout else None
        if not ready:
            self.process.wait()
            cause = self.log().strip().rpartition("\n")[2].removeprefix("error: ")
            self.close()
            raise PreconditionError(f"the server did not start: {cause}")
        self.address: str = ready[1]
        self.metrics_address: str | None = ready[2]

    def log(self) -> str:
        """Return what the server has logged so far."""
        self._log.seek(0)
        return self._log.read()

    def close(self) -> None:
        """Stop the server, also one that has been frozen."""
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
