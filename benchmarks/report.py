"""The table that every benchmark prints."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Row:
    """One figure, beside a baseline from the same run."""

    name: str
    measured: str
    baseline: str = ""
    target: str = ""


def show(rows):
    """Print rows as a Markdown table."""
    print("| Row | Measured | Baseline | Target |\n|---|---|---|---|", flush=True)
    for row in rows:
        print("| " + " | ".join(astuple(row)) + " |", flush=True)


def named(points_px):
    """Give an array of points names, for seeding."""
    return {f"L{number}": tuple(point_px) for number, point_px in enumerate(points_px.tolist(), 1)}
