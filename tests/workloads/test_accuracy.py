import itertools
import math

import numpy as np
import pytest
from breakeven.kernels import checks, gemm, pipeline, recurrence
from helpers import awkward_shapes, case, implement, job, judge, measure

from breakeven import workloads
from breakeven.core.cases import Case
from breakeven.workloads.array import ArrayWorkload

ALL = [each for each in workloads.installed().values() if isinstance(each, ArrayWorkload)]


def to_ten_bits(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("shape", ["16x1x16", "16x7x16", "16x1024x16", "8x65536x8", "4x1048576x4"])
def test_tf32_arithmetic_fails_as_float32_and_passes_as_tf32(shape):
    as_float32, as_tf32 = judge(case("gemm", shape)), judge(case("gemm", shape, "tf32"))
    a, b = as_float32.inputs
    assert as_float32(a @ b).fault is None
    assert "above its limit" in as_float32(to_ten_bits(a) @ to_ten_bits(b)).fault
    assert as_tf32(to_ten_bits(a) @ to_ten_bits(b)).fault is None


def test_bfloat16_arithmetic_fails_as_float16():
    check = judge(case("gemm", "64x64x64", "float16"))
    a, b = (x.astype(case("gemm", 1, "bf16").dtype.numpy).astype("float32") for x in check.inputs)
    assert check((a @ b).astype("float16")).fault


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("float32", 1e-7, 2e-6),
        ("float16", 3e-4, 5e-4),
        ("bfloat16", 2e-3, 4e-3),
        ("float64", 0, 1e-15),
        ("int8", 1e-2, 2e-2),
        ("fp8", 3e-2, 5e-2),
    ],
)
def test_errors_compare_across_precisions(dtype, low, high):
    assert low <= measure(job(case("gemm", "128x256x128", dtype))).error <= high


@pytest.mark.parametrize("workload", ALL, ids=lambda workload: workload.name)
def test_zeros_nan_and_infinity_never_pass(workload):
    for dtype, shape in itertools.product(workload.dtypes, awkward_shapes(workload)):
        check = judge(Case(workload.name, shape, dtype))
        zeros_are_right = not any(each.any() for each in check.expected)
        assert shape[-1] == 1 or not zeros_are_right
        for value in (math.nan, math.inf) if zeros_are_right else (0, math.nan, math.inf):
            assert check(np.full(workload.output(shape), value, dtype.result.numpy)).fault, (shape, value)


def test_an_int8_sum_must_not_wrap_and_must_be_scaled_back():
    check = judge(case("gemm", "16x200x16", "int8"))
    a, b = check.inputs
    sums = a.astype("int32") @ b.astype("int32")
    assert a.dtype == np.int8 and check((sums / 32**2).astype("float32")).fault is None
    for wrong in ((a @ b) / 32**2, sums.astype("int16") / 32**2, sums):
        assert check(wrong.astype("float32")).fault
    assert "not float32" in check(a @ b).fault


@pytest.mark.parametrize(
    ("name", "shape", "other"),
    [
        ("peak.fma", "96x4096", "96x4064"),
        ("peak.read", "1024x500", "1024x499"),
        ("sequence", "64x50", "64x49"),
    ],
)
def test_a_probe_that_skips_a_little_of_its_work_fails(name, shape, other):
    check, workload = judge(case(name, shape)), workloads.installed()[name]
    (x,), steps, fewer = check.inputs, case(name, shape).shape[1], case(name, other).shape[1]
    if name == "peak.read":
        right, wrong = (np.asarray(workload.reference(x, each), "float32") for each in (steps, fewer))
    else:
        right, wrong = (recurrence.iterated(x, each, *recurrence.constants(steps)) for each in (steps, fewer))
    assert check(right).fault is None and check(wrong).fault


def test_a_training_step_that_does_not_update_its_weights_fails():
    check = judge(case("pipeline.step", "3x64x32"))
    batches, *weights = check.inputs
    assert "above its limit" in check(pipeline._step(np, batches[-1], *weights)[0]).fault


def test_the_training_step_follows_the_gradient():
    x, *weights = np.random.default_rng(0).standard_normal((3, 8, 8))
    residual, *updated = pipeline._step(np, x, *weights)
    nudges = 1e-7 * np.random.default_rng(1).standard_normal((2, 8, 8))
    change = ((pipeline._step(np, x, *(weights + nudges))[0] ** 2).sum() - (residual**2).sum()) / 2
    gradients = (np.array(weights) - updated) / (0.5 * 8 / 16)
    assert change == pytest.approx((gradients * nudges).sum(), rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_special_inputs_have_the_stated_pattern(seed):
    count, stride = np.random.default_rng(seed).integers([200, 1], [3000, 40]).tolist()
    for each in (case("gather.strided", count, stride=stride), case("gather.random", count)):
        index = judge(each).inputs[1]
        assert sorted(index) == list(range(count))
        assert (np.median(np.diff(index)) == stride and index[0] == 0) == bool(each.params)

    table, starts = judge(case("chase", f"{16 * count}x4x1")).inputs
    path = list(itertools.accumulate(range(count - 1), lambda at, _: table[at], initial=starts[0]))
    assert len(set(path)) == count and [path.index(x) for x in starts] == [x * count // 4 for x in range(4)]

    warps = {
        x: judge(case(f"branch.{x}", "2048x1")).inputs[1].reshape(-1, 32) > 0 for x in ("warp", "random")
    }
    assert set(warps["warp"].mean(1)) == {0, 1} and not set(warps["random"].mean(1)) & {0, 1}
    assert ((judge(case("sparse", f"2x64x{stride}")).inputs[1].reshape(16, 4, -1) != 0).sum(1) == 2).all()


def test_a_sum_that_cancels_is_judged_against_its_expected_size():
    (x,) = judge(case("reduction.sum", 10**6, "float64")).inputs
    cancellation = abs(np.cumsum(x)) / np.sqrt(np.cumsum(x * x))
    assert cancellation.min() < 1e-3
    assert measure(job(case("reduction.sum", cancellation.argmin() + 1, "bfloat16"))).status == "ok"


@pytest.mark.parametrize("count", [2**22, 2**25])
def test_a_long_sum_s_limit_excuses_neither_16_bit_inputs_nor_a_missing_tail(count):
    check = judge(case("reduction.sum", count))
    (x,) = check.inputs
    assert check(np.asarray(x.sum())).fault is None
    assert check(np.asarray(x.astype("float16").astype("float32").sum())).fault
    assert check(np.asarray(x[:-15].sum())).fault


def test_a_sum_kept_in_float16_is_inaccurate(monkeypatch):
    implement(monkeypatch, "reduction.sum", lambda x, out: np.asarray(np.cumsum(x)[-1]))
    assert measure(job(case("reduction.sum", 200_000, "float16"))).status == "inaccurate"


def test_the_output_must_have_the_stated_dtype_and_shape():
    check = judge(case("gemm", "8x8x8", "bfloat16"))
    a, b = check.inputs
    assert check(a @ b).fault == "the output is float32, not bfloat16"
    assert "shape" in check((a @ b).astype(a.dtype).ravel()).fault


def test_a_copy_must_be_exact_and_no_alias():
    check = judge(case("transfer.h2d", 1023))
    (x,) = check.inputs
    off_by_a_bit = x.copy()
    off_by_a_bit.view(np.uint32)[500] ^= 1
    assert check(x.copy()).fault is None
    assert "bit-exact" in check(off_by_a_bit).fault
    assert "alias" in check(x).fault


@pytest.mark.parametrize("scope", ["resident", "request"])
def test_an_output_that_is_not_all_written_fails(monkeypatch, scope):
    assert measure(job(case("elementwise.add", 129), scope=scope)).status == "ok"  # and frees right answers

    def skips_the_last(a, b, out):
        np.add(a[:-1], b[:-1], out[:-1])
        return out

    implement(monkeypatch, "elementwise.add", skips_the_last)
    assert measure(job(case("elementwise.add", 129), scope=scope)).status == "inaccurate"


def test_the_warm_up_s_answer_does_not_pass_for_the_timed_one(monkeypatch):
    calls = []

    def only_once(a, b, out):
        calls.append(1)
        return np.add(a, b, out) if len(calls) == 1 else out

    implement(monkeypatch, "elementwise.add", only_once)
    assert measure(job(case("elementwise.add", 129))).status == "inaccurate"


def test_inputs_are_seeded_zero_mean_and_use_the_whole_mantissa():
    a, b = judge(case("elementwise.add", 100_000, "float64")).inputs
    assert np.array_equal(a.astype("float32")[:500], judge(case("reduction.sum", 500)).inputs[0])
    assert abs(a.mean()) < 0.02 and abs(a.std() - 1) < 0.02 and abs(np.corrcoef(a, b)[0, 1]) < 0.02
    assert 0.45 < (a.view(np.uint64) & 1).mean() < 0.55


def test_a_large_gemm_is_checked_in_whole_rows_and_columns(monkeypatch):
    monkeypatch.setattr(gemm, "MAX_CHECKED_FLOPS", 1)
    check = judge(case("gemm", "500x40x300"))
    a, b = check.inputs
    assert [each.shape for each in check.expected] == [(32, 300), (500, 32)]
    assert check(a @ b).fault is None
    for spoilt, value in [((123, slice(None)), 0), ((slice(None), 77), 0), ((123, 77), math.nan)]:
        product = a @ b
        product[spoilt] = value
        assert check(product).fault


def test_sampled_indices_are_distinct_in_range_and_hold_both_ends():
    generator = np.random.default_rng(1)
    for length, count in generator.integers(1, [10_000, 600], size=(500, 2)):
        indices = checks.sample_indices(int(length), int(count))
        assert indices[0] == 0 and indices[-1] == length - 1 and (np.diff(indices) > 0).all()
