"""What the engine needs of whatever runs the step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonolock.landmark.inputs import Inputs


class Launcher(NamedTuple):
    """Runs each part of `Step` on inputs of one size, against the state on the device.

    A runtime is a function that returns one for every size of a `Layout`. The rows that are
    remembered or learned from together must have different slots, apart from the spare one.
    """

    inputs: Inputs
    locate: Callable[[], NDArray[np.float32]]  # its result lasts until the next call
    remember: Callable[[], object]
    learn: Callable[[], object]

    def warm_up(self) -> None:
        """Run every part on the spare slot. A first run allocates, plans and captures."""
        self.inputs.fill([], [])
        self.remember()
        self.learn()
        self.locate()
