import numpy as np
import pytest
from breakeven.kernels.cpu import streams
from helpers import case, job, measure

from breakeven import host
from breakeven.arrays import empty_at
from breakeven.dtypes import FLOATS
from breakeven.workloads import SingleThreaded

GUARD = 64


@pytest.fixture(params=[False, True], ids=["cached", "streaming"])
def threaded_at_any_size(request, monkeypatch):
    monkeypatch.setattr(streams, "THREADED_BYTES", 0)
    monkeypatch.setattr(host, "cache_bytes", lambda: 1 if request.param else 2**40)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_any_length_and_alignment_is_rounded_right_and_stays_in_bounds(threaded_at_any_size, dtype):
    generator = np.random.default_rng(0)
    for count, skew in generator.integers([1, 0], [400, 32], size=(200, 2)).tolist():
        a, b = generator.standard_normal((2, count)).astype(dtype.numpy)
        padded = empty_at(0, count + 3 * GUARD, dtype.numpy)
        padded[:] = 7
        expected, inside = padded.copy(), slice(GUARD + skew, GUARD + skew + count)
        expected[inside] = a + b
        add = streams.operation("add", case("elementwise.add", count, dtype.name))
        (add.operation if isinstance(add, SingleThreaded) else add)(a, b, padded[inside])
        assert padded.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "workload", ["elementwise.copy", "elementwise.triad", "reduction.sum", "reduction.dot"]
)
@pytest.mark.parametrize("count", [1, 63, 100_003])
def test_threads_share_the_work_without_a_gap(threaded_at_any_size, workload, count):
    assert measure(job(case(workload, count, "float64"), "numba:cpu")).status == "ok"


def test_the_kernel_has_vector_stores_that_bypass_the_cache():
    fresh = streams.numba.njit(streams.map_span.py_func)  # cached code cannot be inspected
    fresh(streams.TRIAD, True, 0, 1, *np.ones((3, 1), "float32"))
    stores = [line for line in fresh.inspect_llvm(fresh.signatures[0]).splitlines() if "!nontemporal" in line]
    assert stores and all("store <16 x float>" in line for line in stores)
