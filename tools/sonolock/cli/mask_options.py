"""Options of the commands that read a 3D target's masks."""

from typing import Annotated

import typer

from sonolock.offline.contours import DrawnOn

SegmentOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="The target's name or label value in the masks, or all. Repeatable."
    ),
]
DrawnOnOption = Annotated[
    DrawnOn | None,
    typer.Option(help="For Plus volumes that are not MF: how they lay when the masks were drawn."),
]
