"""Where a request's output lies changes from turn to turn, at a bounded cost in memory."""

import numpy as np

from breakeven.measure.worker import layout


def test_displacing_an_output_gives_it_many_alignments():
    size, offsets = 2**16, set()
    for _ in range(100):
        held = layout.displacement(size)
        offsets.add(np.empty(size, np.uint8).ctypes.data % 4096)
        assert sum(each.nbytes for each in held) <= 8 * size
    assert len(offsets) > 4


def test_a_large_output_is_not_displaced():
    assert layout.displacement(2**30) == []
