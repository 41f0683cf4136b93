"""The array types of this package."""

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Descriptors = NDArray[np.uint64]  # (count, WORDS)

BITS = 198  # one for each of the paper's short pairs
WORDS = 4
