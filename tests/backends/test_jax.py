"""What jax would run on a TPU or a GPU, read from its lowered programs; and its device clock, on the CPU."""

import os
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import case, device, implement, job, judge, measure
from jax.experimental.pallas import tpu as pallas_tpu
from remote import Remote

from breakeven import workloads
from breakeven.backends import jax_clock
from breakeven.backends.jax_backend import JaxCpu, JaxTpu, compiled
from breakeven.core.arrays import empty_at
from breakeven.core.cases import Case
from breakeven.core.dtypes import BFLOAT16, FLOAT8, FLOAT32, FLOAT64, INT8, TF32
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Target
from breakeven.devices import installed_backends

COMPILED = [each for each in workloads.installed().values() if each.stays_on_device and each.in_suite]
EVERY_WORKLOAD = pytest.mark.parametrize("workload", COMPILED, ids=lambda workload: workload.name)
MLIR = {"float64": "f64", "float32": "f32", "tf32": "f32", "bfloat16": "bf16", "float16": "f16"}


def shape_of(workload):
    return next(filter(workload.takes, [(24, 40, 56), (24, 40), (1000,), (1,)]))


def set_up(workload, dtype):
    """The operation, and the forms of its inputs and its output."""
    shape, backend = shape_of(workload), JaxCpu(Target("jax", "cpu"), dtype)
    operation = workload.implementations["jax", "default"](backend, Case(workload.name, shape, dtype))
    shapes = [*workload.inputs(shape), workload.output(shape)]
    forms = [jax.ShapeDtypeStruct(each, dtype.numpy) for each in shapes]
    return operation, [*forms[:-1], forms[-1].update(dtype=dtype.result.numpy)]


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@EVERY_WORKLOAD
def test_every_dtype_lowers_with_the_intended_types_and_precision(workload, platform):
    for dtype in workload.dtypes:
        if dtype.max_magnitude or (platform == "tpu" and dtype in (FLOAT64, TF32)):
            continue
        operation, forms = set_up(workload, dtype)
        exported = jax.export.export(operation, platforms=[platform])(*forms)
        program = exported.mlir_module()
        assert {each.dtype for each in (*exported.in_avals, *exported.out_avals)} == {dtype.numpy}
        assert re.search("tf.aliasing_output|jax.buffer_donor", program)
        assert ("f64>" in program) == (dtype == FLOAT64)

        operands = MLIR[dtype.name if workload.name == "gemm" else dtype.accumulator.name]
        sums = re.findall(r"stablehlo\.(?:dot_general|reduce\().*", program)
        assert bool(sums) == (workload.family in ("gemm", "reduction"))
        for line in sums:
            assert set(re.findall(r"tensor<(?:\d+x)*(\w+)>", line)) == {operands}
            if "dot_general" in line and dtype == TF32:
                assert "lhs_precision_type = tf32" in line and "accumulation_type = f32" in line
            elif "dot_general" in line and operands != "bf16":
                assert "precision = [HIGHEST, HIGHEST]" in line

        loop = jax.export.export(jax_clock.looped(operation, 8), platforms=[platform])
        assert "stablehlo.while" in loop(False, forms[:-1], forms[-1]).mlir_module()


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize(("dtype", "narrow", "wide"), [(INT8, "i8", "i32"), (FLOAT8, "f8E4M3FN", "f32")])
def test_8_bit_gemm_multiplies_narrow_and_sums_wide(platform, dtype, narrow, wide):
    operation, forms = set_up(workloads.installed()["gemm"], dtype)
    program = jax.export.export(operation, platforms=[platform])(*forms).mlir_module()
    assert f"(tensor<24x40x{narrow}>, tensor<40x56x{narrow}>) -> tensor<24x56x{wide}>" in program


def fused_attention(kind, dtype):
    backend, each = JaxCpu(Target("jax", "cpu"), dtype), Case("attention", (2, 256, 64), dtype)
    backend.capability = lambda: (9, 0)
    return workloads.installed()["attention"].implementation(Target("jax", kind), "fused")(
        backend, each
    ), judge(each)


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_fused_attention_lowers_to_a_tpu_kernel_that_is_right_when_interpreted(dtype):
    operation, check = fused_attention("tpu", dtype)
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("tpu_custom_call")]
    exported = jax.export.export(operation, platforms=["tpu"], disabled_checks=unchecked)(*check.inputs, None)
    assert "tpu_custom_call" in exported.mlir_module()
    with pallas_tpu.force_tpu_interpret_mode():
        assert check(np.asarray(fused_attention("tpu", dtype)[0](*check.inputs, None))).fault is None


def test_cudnn_s_attention_is_given_our_heads_as_its_batch(monkeypatch):
    asked, attend = [], jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *x, implementation: asked.append(implementation) or attend(*x)
    )
    operation, check = fused_attention("cuda", BFLOAT16)
    assert check(np.asarray(operation(*check.inputs, None))).fault is None and asked == ["cudnn"]


@pytest.mark.parametrize("name", ["gemm", "elementwise.add", "elementwise.triad", "elementwise.copy"])
def test_xla_counts_the_same_flops_and_bytes(name):
    workload = workloads.installed()[name]
    operation, forms = set_up(workload, FLOAT32)
    costs = operation.lower(*forms[:-1], None).compile().cost_analysis()
    assert costs.get("flops", 0) == workload.flops(shape_of(workload))
    assert costs["bytes accessed"] == 4 * workload.elements_moved(shape_of(workload))


@EVERY_WORKLOAD
def test_every_step_of_the_loop_needs_the_one_before_and_the_answer_is_unchanged(workload):
    operation, forms = set_up(workload, FLOAT32)
    check = judge(Case(workload.name, shape_of(workload), FLOAT32))
    out = np.full(forms[-1].shape, np.nan, np.float32)
    program = jax_clock.looped(operation, 3).lower(False, check.inputs, out).compile()
    assert check(np.asarray(program(False, check.inputs, out))).fault is None

    # The same executable, with the feedback switched on, shows what it does in each step.
    arrays, last = [each.copy() for each in check.inputs], np.full_like(out, 0.5)
    for _ in range(3):
        for array in arrays:
            array.flat[0] = last.flat[0]
        last = np.array(operation(*arrays, None))
    np.testing.assert_allclose(
        program(True, check.inputs, np.full_like(out, 0.5)), last, rtol=1e-4, atol=1e-5
    )


def test_the_compiler_leaves_the_work_inside_the_loop():
    operation, forms = set_up(workloads.installed()["gemm"], FLOAT32)
    optimised = jax_clock.looped(operation, 8).lower(False, forms[:-1], forms[-1]).compile().as_text()
    before_entry, entry = optimised.split("\nENTRY ")
    assert " dot(" in before_entry and " dot(" not in entry
    assert " while(" in entry and '"known_trip_count":{"n":"8"}' in entry


@pytest.fixture
def stepping(monkeypatch):
    """An operation that moves a fake clock by 1 ms each time that the device runs it."""
    JaxCpu(Target("jax", "cpu"), FLOAT32)
    now = [0.0]

    def read():
        now[0] += 0.3  # a launch and a wait that dwarf the work
        return now[0]

    def step(x):
        now[0] += 1e-3
        return x

    monkeypatch.setattr(jax_clock, "clock", types.SimpleNamespace(now=read))
    monkeypatch.setattr(jax_clock, "loop_cost", lambda device, inputs: 1e-5)
    return compiled(lambda x: jax.pure_callback(step, x, x), inputs=1)


@pytest.mark.parametrize("repeat", [1, 3])
def test_the_slope_is_the_work_without_the_launch(stepping, repeat):
    clock = jax_clock.LoopClock(stepping, [jnp.ones(4)], jnp.ones(4), repeat, seconds=repeat * 2e-3)
    assert clock()[0] == pytest.approx(repeat * 1e-3)


def test_a_time_that_is_the_loop_s_is_noted_and_refused_if_it_is_largely_its_own(stepping):
    clock = jax_clock.LoopClock(stepping, [jnp.ones(4)], jnp.ones(4), 1, seconds=1.0)
    assert clock.caveats(1e-3) == [jax_clock.LOOP_NOTE]
    with pytest.raises(Unsupported, match="too short"):
        clock.caveats(1.5e-5)


def test_a_slope_that_is_not_positive_is_no_time(monkeypatch):
    slope = jax_clock.Slope(compiled(jnp.sin, inputs=1), [jnp.ones(4)], jnp.ones(4), steps=4)
    monkeypatch.setattr("breakeven.core.clock.now", lambda: 1.0)
    with pytest.raises(Unsupported, match="noise"):
        slope()


def test_float64_stays_float64_after_float32():
    assert [measure(job(case("gemm", "8x8x8", name), "jax:cpu")).status for name in ("f32", "f64")] == [
        "ok"
    ] * 2


def test_resident_reuses_the_output_s_memory(monkeypatch):
    add, addresses = compiled(jnp.add, inputs=2), set()

    def watched(a, b, out):
        result = add(a, b, out)
        addresses.add(result.unsafe_buffer_pointer())
        return result

    implement(monkeypatch, "elementwise.add", watched, "jax")
    assert measure(job(case("elementwise.add", 4096), "jax:cpu")).status == "ok" and len(addresses) == 1


def test_an_aliased_upload_yields_no_bandwidth(monkeypatch):
    transfer = job(case("transfer.h2d", 4096), "jax:cpu")
    assert measure(transfer).status == "ok"
    monkeypatch.setattr("breakeven.workloads.store.empty_at", lambda offset, *rest: empty_at(0, *rest))
    assert "alias" in measure(transfer).notes[0]


def downloads(target, repeat):
    arrays, copy_out = [], JaxTpu.copy_out
    JaxTpu.copy_out = lambda self, array, out: arrays.append(array) or copy_out(self, array, out)
    status = measure(job(case("transfer.d2h", 129), str(target), repeat=repeat)).status
    return status, len(arrays), len(set(map(id, arrays))), {each.device.id for each in arrays}


def test_each_download_is_of_a_fresh_array_on_the_target_s_device():
    there = Remote(device("jax:tpu:1"), simulated=True)
    try:
        status, calls, distinct, devices = there(downloads, 1)
        assert status == "ok" and calls == distinct >= 3 and devices == {1}
        assert there(downloads, 2)[0] == "unsupported"
    finally:
        there.close()


def test_a_gpu_s_memory_is_not_taken_up_front():
    assert installed_backends()["jax:cuda"].spec.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_each_copy_and_each_loop_is_waited_for(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda backend: jax.devices("cpu"))
    backend = JaxTpu(Target("jax", "tpu"), FLOAT32)
    slope = jax_clock.Slope(compiled(jnp.sin, inputs=1), [jnp.ones(4)], jnp.ones(4), steps=4)
    now = [0.0]

    def pending(seconds):
        return types.SimpleNamespace(block_until_ready=lambda: now.append(now[-1] + seconds))

    monkeypatch.setattr(jax, "device_put", lambda array, memory: pending(1))
    backend.copy_in(np.ones(4), None)
    backend.copy_out_pinned(jnp.ones(4), None)
    assert now == [0, 1, 2]

    monkeypatch.setattr("breakeven.core.clock.now", lambda: now[-1])
    slope.short, slope.long = lambda *_: pending(2), lambda *_: pending(6)
    assert slope()[0] == 1


@pytest.mark.parametrize(
    ("model", "has_float8"),
    [("TPU v4", False), ("TPU v5 lite", False), ("TPU v6 lite", True), ("TPU7x", True)],
)
def test_a_tpu_that_would_emulate_float8_refuses_it(monkeypatch, model, has_float8):
    chip = types.SimpleNamespace(device_kind=model, memory_stats=dict)
    monkeypatch.setattr(jax, "local_devices", lambda backend: [chip])
    assert (FLOAT8.name not in JaxTpu.devices()[0].unsupported_dtypes) == has_float8


@pytest.mark.parametrize("chosen", [{}, {"TPU_VISIBLE_CHIPS": "2"}])
def test_a_host_of_a_slice_keeps_to_its_own_chips_unless_the_user_has_chosen(monkeypatch, chosen):
    monkeypatch.setattr(os, "environ", dict(chosen))
    monkeypatch.setattr("breakeven.backends.jax_backend.tpu_chips", lambda: 4)
    JaxTpu.import_library()
    bounds = {"TPU_PROCESS_BOUNDS": "1,1,1", "TPU_CHIPS_PER_PROCESS_BOUNDS": "2,2,1"}
    assert os.environ == (chosen or bounds | {"TPU_VISIBLE_CHIPS": "0,1,2,3"})
