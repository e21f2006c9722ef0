import re

import numba
import numpy as np
import pytest
from breakeven.kernels.cpu import common, gelu, probes, rows, streams
from helpers import case, job, measure
from llvmlite import binding as llvm

from breakeven import workloads
from breakeven.core import host
from breakeven.core.arrays import empty_at
from breakeven.core.dtypes import FLOATS
from breakeven.workloads.operation import SingleThreaded

GUARD = 64
FUSED = ["elementwise.gelu", "reduction.softmax", "reduction.layernorm"]


def plain(operation):
    return operation.operation if isinstance(operation, SingleThreaded) else operation


def fused(name, x, out):
    each = case(name, "x".join(map(str, x.shape)), x.dtype.name)
    operation = gelu.operation(each) if x.ndim == 1 else rows.operation(name.partition(".")[2], each)
    return plain(operation)(x, out)


def assert_within_limit(name, x, out):
    """Row by row, or element by element, so that a huge value cannot hide another's error."""
    workload, dtype = workloads.installed()[name], case(name, 1, x.dtype.name).dtype
    with np.errstate(over="ignore"):
        # Without the row's offset, or the reference would round more than the kernel.
        exact = workload.reference(
            x.astype(np.longdouble) - (np.median(x / 2, 1)[:, None] * 2 if x.ndim > 1 else 0)
        )
    sizes = abs(x).astype(np.longdouble)[:, None] if x.ndim == 1 else exact
    errors = (out.astype(np.longdouble) - exact).reshape(len(x), -1)
    floor = np.sqrt(x.shape[-1]) * (name == "reduction.layernorm") + np.finfo("float32").tiny
    allowed = workload.error_limit(x.shape, dtype) * np.maximum(np.linalg.norm(sizes, axis=1), floor)
    assert (np.linalg.norm(errors, axis=1) <= allowed).all()


@pytest.fixture(params=[False, True], ids=["cached", "streaming"])
def threaded_at_any_size(request, monkeypatch):
    monkeypatch.setattr(common, "THREADED_BYTES", 0)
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
        plain(add)(a, b, padded[inside])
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


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", FUSED)
def test_a_fused_kernel_takes_any_shape_and_alignment_and_stays_in_bounds(threaded_at_any_size, name, dtype):
    generator, stored = np.random.default_rng(0), case(name, 1, dtype).dtype.numpy
    for count, columns, skew in generator.integers([1, 1, 0], [5, 200, 32], size=(100, 3)).tolist():
        shape = (count * columns,) if "gelu" in name else (count, columns)
        x = generator.standard_normal(shape).astype(stored)
        padded = empty_at(0, x.size + 3 * GUARD, stored)
        padded[:] = 7
        inside = slice(GUARD + skew, GUARD + skew + x.size)
        assert_within_limit(name, x, fused(name, x, padded[inside].reshape(shape)))
        padded[inside] = 7
        assert (padded == 7).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUSED)
def test_large_and_extreme_inputs_are_within_the_limit(name, dtype):
    form, noise = np.finfo(dtype), np.random.default_rng(0).uniform(-1, 1, 1031)
    if np.finfo(np.longdouble).maxexp <= form.maxexp:
        pytest.skip("no wider float for the reference")
    scales = [form.tiny, 1e-20, 1e-3, 1, 10, 30, 100, 1e4, 1e13, 1e20, float(form.max) ** 0.5, form.max]
    spike = np.arange(1031) == 0
    x = np.array(
        [
            *(noise * scale for scale in scales),
            *(noise + offset for offset in (-1e6, 1e3, 1e6)),
            *(np.full(1031, value) for value in (0, form.max, form.min, form.smallest_subnormal)),
            *(np.where(place, value, noise) for place in (spike, spike[::-1]) for value in (form.max, -1e9)),
        ],
        dtype,
    )
    x = x.ravel() if "gelu" in name else x
    assert_within_limit(name, x, fused(name, x, np.empty_like(x)))


@pytest.mark.parametrize("name", FUSED[1:])
def test_a_long_row_loses_no_accuracy_and_nan_spoils_only_its_own(name):
    x = np.random.default_rng(0).standard_normal((2, 2**21 + 5)).astype("float32")
    x[1, 77] = np.nan
    out = fused(name, x, np.empty_like(x))
    exact = workloads.installed()[name].reference(x[0].astype(float))
    assert np.linalg.norm(out[0] - exact) < 1e-6 * np.linalg.norm(exact) and np.isnan(out[1]).all()


def test_softmax_gives_masked_entries_nothing():
    x = np.array([[-np.inf, 1, -np.inf, 1] * 9], "float32")
    np.testing.assert_array_equal(fused(FUSED[1], x, np.empty_like(x)), np.float32([[0, 1 / 18] * 18]))


def test_both_widths_of_the_arithmetic_probe_give_the_same_answer():
    x = np.linspace(0, 1, 1000, dtype="float32")
    narrow, wide = (probes.fma(is_wide, 3, 0.5, 1.0, x, np.empty_like(x)) for is_wide in (False, True))
    np.testing.assert_allclose([narrow, wide], [x / 8 + 1.75] * 2, rtol=1e-6)


def test_the_kernels_run_on_a_cpu_without_wide_vectors_or_fma(shell):
    shell.environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    done = shell.breakeven("run elementwise.gelu --shape 1023 --on numba --passes 1 --dtype fp32,fp16")
    assert done.returncode == 0 and re.search(r"numba:cpu +request +\d", done.stdout)


@pytest.mark.parametrize("span", [1, 100, 4096])
def test_threads_that_take_spans_in_turn_do_each_span_once(span):
    a, b = np.random.default_rng(span).integers(9, size=(2, 10_007)).astype("float32")
    streams.map_threaded(streams.ADD, True, 2, span, a, b, out := np.full_like(a, np.nan))
    assert (out == a + b).all() and streams.reduce_threaded(streams.DOT, 2, span, a, b) == a @ b


def test_on_arm_the_arithmetic_probe_s_loop_copies_no_register():
    x = np.ones(96, "float32")
    probe = numba.njit(probes.fma_six.py_func)
    probe(0, 1, 0.5, 1.0, x, x)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    portable = re.sub(r'"(target-\w+|probe-stack)"="[^"]*"', "", probe.inspect_llvm(probe.signatures[0]))
    module = llvm.parse_assembly(re.sub(r"@llvm\.x86\.", "@x86.", portable))  # in numba's reference counting
    arm = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(cpu="neoverse-v2", opt=3)
    module.triple, module.data_layout = "aarch64-linux-gnu", str(arm.target_data)
    loops = [block for block in arm.emit_assembly(module).split(".LBB") if block.count("fmla") >= 24]
    assert loops and not [block for block in loops if re.search(r"mov\s+v", block.partition("b.ne")[0])]
