"""Frame times, from the stamps and steps that files state."""

from collections.abc import Sequence
from datetime import UTC

import numpy as np


def increasing_times(stamps_s: Sequence[float | None]) -> list[float] | None:
    """Return a later time for each frame than for the one before, or None if the stamps cannot.

    Recorders sometimes give two frames one stamp. The repeat is then placed evenly between its
    neighbours, and the first and last frames keep their times. Stamps are unusable if one is
    missing or goes back, or if most repeat, as they do on a clock that counts whole seconds.
    """
    stamps = np.array(stamps_s, float)
    steps = np.diff(stamps)
    if not (len(steps) and (steps >= 0).all() and 2 * np.count_nonzero(steps) >= len(steps)):
        return None
    distinct, frames = np.unique(stamps, return_index=True)
    frames[-1] = len(stamps) - 1
    return [float(time_s) for time_s in np.interp(np.arange(len(stamps)), frames, distinct)]


def seconds_of(stamp: str | None) -> float | None:
    """Return a DICOM date and time as seconds on the scanner's clock, or None if it is unusable."""
    from pydicom.valuerep import DT

    try:
        moment = DT(stamp)
    except ValueError:
        return None
    return moment.replace(tzinfo=UTC).timestamp() if moment else None
