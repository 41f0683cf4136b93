"""The table of tracks: a row for each frame and landmark."""

from collections.abc import Iterator

from sonolock.core.frame import Frame
from sonolock.core.result import Result

Row = list[int | float | str | None]


def columns(ndim: int, predicted: bool) -> list[str]:
    px, mm = ([f"{axis}_{unit}" for axis in "xyz"[:ndim]] for unit in ("px", "mm"))
    header = ["frame", "time_s", "landmark", "state", *px, *mm, "error_bound_mm", "apce"]
    if predicted:
        header += [f"predicted_{column}" for column in (*px, *mm, "error_bound_mm")]
    return header


def rows(number: int, frame: Frame, result: Result, width: int) -> Iterator[Row]:
    """Yield the rows of one frame, each `width` columns long. None stands for no value."""
    nowhere = (None,) * frame.geometry.ndim
    for name, seen in result.landmarks.items():
        row: Row = [number, float(frame.captured_at_s), name, seen.state.value]
        row += [*(seen.position_px or nowhere), *(seen.position_mm or nowhere)]
        row += [seen.error_bound_mm, seen.apce]
        if ahead := seen.prediction:
            row += [*ahead.position_px, *ahead.position_mm, ahead.error_bound_mm]
        yield row + [None] * (width - len(row))
