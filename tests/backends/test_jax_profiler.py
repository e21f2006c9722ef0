"""jax's `kernel` time, from made-up traces in the profiler's own format and from real ones of the CPU."""

import contextlib
import random

import jax
import pytest
from helpers import case, device, job, measure
from remote import Remote

from breakeven.backends import jax_clock, jax_profiler
from breakeven.core.errors import Unsupported


def profile(planes):
    """Return a trace of these planes, each a dict from a line's name to its spans in microseconds."""
    text = ""
    for plane, lines in planes.items():
        text += f'planes {{ name: "{plane}" event_metadata {{ key: 1 value {{ id: 1 name: "work" }} }}'
        for name, spans in lines.items():
            events = (
                f"metadata_id: 1 offset_ps: {a * 10**6} duration_ps: {(b - a) * 10**6}" for a, b in spans
            )
            text += f' lines {{ name: "{name}" {" ".join(f"events {{ {each} }}" for each in events)} }}'
        text += " }"
    return jax.profiler.ProfileData.from_text_proto(text)


GPU = {
    "Stream #7(Compute)": [(0, 10), (100, 110)],
    "Stream #8(MemcpyD2D)": [(105, 115)],
    "XLA Modules": [(0, 115)],
    "XLA Ops": [(0, 10), (100, 115)],
}
TPU = {"XLA Modules": [(0, 10), (100, 115)], "XLA Ops": [(1, 9), (101, 114)], "Steps": [(0, 115)]}


@pytest.mark.parametrize(("plane", "lines"), [("/device:GPU:1", GPU), ("/device:TPU:0", TPU)])
def test_the_time_is_the_device_s_work_once_without_its_pauses(plane, lines):
    others = {"/host:CPU": {"Stream #1": [(0, 900)]}, "/device:TPU:0 SparseCore 0": {"Steps": [(0, 900)]}}
    spans = jax_profiler.work_spans(profile({plane: lines} | others))
    assert jax_profiler.busy_seconds(spans) == pytest.approx(25e-6)


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_spans_count_once(seed):
    generator = random.Random(seed)
    spans = [sorted(generator.sample(range(200), 2)) for _ in range(generator.randrange(8))]
    covered = {moment for start, end in spans for moment in range(start, end)}
    assert jax_profiler.busy_seconds(map(tuple, spans)) == pytest.approx(len(covered) / 1e9)


@pytest.mark.parametrize("repeat", [1, 4])
def test_a_sample_is_one_call_of_all_its_repeats_and_lost_events_are_no_time(monkeypatch, repeat):
    def traced(launch, launches):
        return [(5000 * at, 5000 * at + 2000) for at in range(launches - lost)], None

    monkeypatch.setattr(jax_profiler, "_traced_spans", traced)
    clock, lost = jax_profiler.ProfilerClock(dict, repeat, seconds=1e-4), 0
    assert clock()[0] == pytest.approx(repeat * 2e-6)
    lost = 1
    with pytest.raises(Unsupported, match="less work"):
        clock()


def test_a_profiler_that_sees_no_device_or_cannot_start_is_not_used(monkeypatch):
    cpu, sees = jax.devices("cpu")[0], jax_profiler.sees.__wrapped__
    assert not sees(cpu)
    monkeypatch.setattr(jax.profiler, "trace", lambda *arguments, **keywords: jax.profiler.stop_trace())
    assert not sees(cpu)


def kernel_row(target):
    found = measure(job(case("gemm", "256x256x256"), str(target), "kernel"))
    return found.status, found.notes, found.is_only_turn


@pytest.mark.parametrize("has_profiler", [True, False])
def test_the_loop_is_used_only_without_the_profiler_and_then_says_so(has_profiler):
    settings = {} if has_profiler else {"SIMULATED_WITHOUT_PROFILER": "1"}
    with contextlib.closing(Remote(device("jax:tpu:1"), simulated=True, settings=settings)) as there:
        assert there(kernel_row) == ("ok", [] if has_profiler else [jax_clock.LOOP_NOTE], has_profiler)
