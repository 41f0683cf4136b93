"""What the console says about a hold and about landmarks that do not count."""

import logging

from sonolock.core.result import Result

log = logging.getLogger(__name__)


def describe_gate(result: Result) -> str:
    gate = "beam on" if result.beam_on else f"hold: {', '.join(result.reasons)}"
    return "; ".join(filter(None, [gate, result.detail, *_warnings(result)]))


class Adviser:
    """Logs each piece of advice when it is new, and not again with every frame."""

    def __init__(self) -> None:
        self._detail = ""
        self._warnings: list[str] = []

    def hear(self, result: Result) -> None:
        """Take the answer to a frame."""
        if result.detail and result.detail != self._detail:
            log.warning("hold: %s", result.detail)
        warnings = _warnings(result)
        for warning in warnings:
            if warning not in self._warnings:
                log.warning("%s", warning)
        self._detail, self._warnings = result.detail, warnings


def _warnings(result: Result) -> list[str]:
    return [
        f"landmark {name} does not count for the gate: {', '.join(seen.warnings)}"
        for name, seen in result.landmarks.items()
        if seen.warnings
    ]
