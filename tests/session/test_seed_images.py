"""A frame that a session keeps must outlive the caller's buffer."""

import numpy as np
import pytest

from sonolock.core.frame import Frame, Geometry
from sonolock.session.seed_images import grey_copy

GRID = Geometry((4, 4, 4), (1, 1, 1))


@pytest.mark.parametrize("is_writable", [True, False])
@pytest.mark.parametrize("buffer", [bytearray(64), np.zeros(64, np.uint8)])
def test_pixels_that_could_still_change_are_copied(buffer, is_writable):
    pixels = np.frombuffer(memoryview(buffer), np.uint8).reshape(GRID.shape)
    pixels.flags.writeable = is_writable
    assert not np.shares_memory(grey_copy(Frame(pixels, GRID, 0)).pixels, pixels)


def test_pixels_that_came_in_a_message_are_not():
    frame = Frame(np.frombuffer(bytes(64), np.uint8).reshape(GRID.shape), GRID, 0)
    assert grey_copy(frame) is frame
