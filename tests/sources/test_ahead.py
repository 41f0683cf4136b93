"""Reading ahead gives what reading in turn does, and stops when its block ends."""

import itertools
import threading

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry
from sonolock.sources.ahead import read_ahead


def frames(numbers, side=4):
    pixels, geometry = np.zeros((side, side), np.uint8), Geometry((side, side), (1, 1))
    return (Frame(pixels, geometry, number) for number in numbers)


@pytest.mark.parametrize("count", [0, 1, 100])
def test_every_frame_comes_in_order(count):
    with read_ahead(frames(range(count))) as ahead:
        assert [frame.captured_at_s for frame in ahead] == list(range(count))


def test_an_error_comes_after_the_frames_before_it():
    def damaged():
        yield from range(40)
        raise InvalidInputError("frame 40 is corrupt")

    with read_ahead(frames(damaged())) as ahead:
        assert len(list(itertools.islice(ahead, 40))) == 40
        with pytest.raises(InvalidInputError, match="frame 40"):
            next(ahead)


@pytest.mark.parametrize(("side", "most"), [(4, 16), (5000, 1)])
def test_it_reads_a_bounded_way_ahead_and_an_interrupt_ends_its_thread(side, most):
    numbers, is_full = itertools.count(), threading.Event()

    def counted():
        for number in numbers:
            if number == most:
                is_full.set()
            yield number

    def interrupted():
        with read_ahead(frames(counted(), side)) as ahead:
            next(ahead)
            assert is_full.wait(10)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert next(numbers) == most + 1
    assert not any(thread.name.startswith("read-ahead") for thread in threading.enumerate())
