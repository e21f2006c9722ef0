"""Seeded properties of how inputs are varied, and of the search for the part of one that matters."""

import random

import numpy as np

from breakeven.core.arrays import host_copy
from breakeven.user.footprint import read_part, written_part
from breakeven.user.variation import Order, Variation


def test_a_new_order_keeps_every_slice_and_is_never_the_old_one():
    generator, draws = np.random.default_rng(0), random.Random(0)
    for _ in range(200):
        shape = generator.integers(2, 9, generator.integers(1, 4))
        values = generator.permutation(shape.prod()).reshape(shape)
        shuffled, resampled = (
            Variation(order=each).rearrange(values, np.empty_like(values), draws)
            for each in (Order.SHUFFLED, Order.RESAMPLED)
        )
        slices = [
            {x.tobytes() for x in np.moveaxis(each, shape.argmax(), 0)}
            for each in (values, shuffled, resampled)
        ]
        assert slices[0] == slices[1] >= slices[2] and not np.array_equal(values, shuffled)


def test_sorted_values_stay_sorted():
    values, draws = np.arange(50), random.Random(0)
    for _ in range(50):
        found = Variation(False, Order.RESAMPLED, is_sorted=True).rearrange(values, values.copy(), draws)
        assert (np.diff(found) >= 0).all()


def test_a_copy_keeps_the_layout():
    generator = np.random.default_rng(0)
    for _ in range(50):
        shape = generator.integers(2, 5, generator.integers(0, 5))
        array = np.asarray(generator.standard_normal(shape)).transpose(generator.permutation(len(shape)))
        assert np.array_equal(copy := host_copy(array), array) and copy.strides == array.strides


def test_the_part_that_is_found_holds_all_that_matters_and_little_else():
    generator = np.random.default_rng(0)
    for _ in range(50):
        used = np.zeros(generator.integers(300, 700, 2), bool)
        starts = [generator.integers(size - 20) for size in used.shape]
        block = tuple(slice(start, start + generator.integers(1, 20)) for start in starts)
        used[block] = True
        found = used[read_part(used, lambda part, used=used: used[part].any())]
        assert found.sum() == used.sum() and found.size < used.size / 10
        assert written_part(np.zeros_like(used), used) == block
    assert written_part(np.array([np.nan]), np.array([np.nan])) is None
