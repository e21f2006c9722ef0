import helpers
import pytest
from helpers import row

from breakeven.core.units import format_bytes, format_seconds
from breakeven.results import rates

FAST, SLOW, NOISY = (1.0, 1.01, 0.99), (2.0, 2.02, 1.98), (0.5, 1.2, 3.0)


def summary(*rows):
    return helpers.summary(rows)


def test_winners_are_given_by_range_of_size():
    gpu_times = {"10": SLOW, "200": SLOW, "3000": NOISY, "40000": (0.25, 0.251, 0.249)}
    rows = [row(shape=shape, medians=FAST) for shape in gpu_times]
    rows += [row("torch:cuda:0", medians, shape) for shape, medians in gpu_times.items()]
    lines = [" ".join(line.split()) for line in summary(*reversed(rows)).splitlines()]
    assert lines[0].endswith(": numpy:cpu is fastest up to 200. At 40000, torch:cuda:0 is fastest.")
    assert "10–200 numpy:cpu 1.00 s ±3% 2.00x faster than torch:cuda:0" in lines
    assert "3000 numpy:cpu 1.00 s ±3% too close to call with torch:cuda:0; at worst" in " ".join(lines)
    assert "40000 torch:cuda:0 250 ms ±1% 4.00x faster than numpy:cpu" in lines
    assert (
        lines[1]
        == "Of 4 cases, by request time: numpy:cpu wins 2, torch:cuda:0 wins 1, 1 is too close to call."
    )


def test_a_fast_kernel_does_not_win_a_slow_request():
    rows = [row(), row("torch:cuda:0", SLOW), row("torch:cuda:0", (1e-3, 1e-3), scope="kernel")]
    assert summary(*rows).startswith("For elementwise.add, float32: numpy:cpu is fastest at 1024.")


@pytest.mark.parametrize("status", ["inaccurate", "failed", "timeout"])
def test_only_ok_rows_win(status):
    said = summary(row(status=status), row("jax:cpu", SLOW), row("torch:cpu", (4.0, 4.01, 3.99)))
    assert "time: jax:cpu wins 1." in said and ("Something went wrong" in said) == (status != "timeout")


def test_a_fallback_is_no_rival_to_itself_and_never_a_gpu():
    said = summary(row("torch:cpu"), row("torch:cpu", SLOW, requested_target="torch:cuda"))
    assert "no rival gave" in said and "torch:cuda is absent, so torch:cpu ran" in said
    assert said.count("torch:cuda") == 1


def test_notes_are_grouped_and_stay_text():
    said = summary(*(row(shape=str(n), status="failed", note="[red]\x1b[2J<b>") for n in (1, 2, 3)))
    assert said.count("failed: [red]?[2J<b>") == 1 and "and 2 more" in said


def test_the_table_fits_100_columns():
    shapes = ["1024x1024x1024", "8192x8192x8192"]
    wide = {"workload": "gemm", "error": 3e-7, "ci_low_s": 0.5, "ci_high_s": 1.9}
    rows = [row(on, NOISY, shape, **wide) for on in ("torch:cuda:0", "torch:cuda:1") for shape in shapes]
    assert max(map(len, summary(*rows).splitlines())) <= 100


@pytest.mark.parametrize(("size", "is_memory"), [(399, False), (400, True)])
def test_only_a_footprint_of_four_caches_is_memory_bandwidth(size, is_memory):
    measured = row(bytes=size, bytes_in=size - 100, bytes_out=100, device_cache_bytes=100)
    assert rates.is_past_cache(measured) == is_memory
    assert ("(may be cached)" in summary(measured)) != is_memory


def test_a_rate_counts_every_repeat():
    assert rates.flops_per_second(row(flops=10, repeat=4, medians=SLOW)) == 20


def test_three_significant_digits():
    seconds = [1e-9, 9.996e-7, 1.234e-5, 0.5, 4321]
    assert list(map(format_seconds, seconds)) == ["1.00 ns", "1.00 µs", "12.3 µs", "500 ms", "4320 s"]
    assert format_bytes(2**25) == "32.0 MiB"


def test_the_implementations_of_one_target_are_ranked_too():
    said = summary(row(), row(medians=SLOW, impl="mine"), row("jax:cpu", (4.0, 4.01, 3.99)))

    assert "4.00x faster than jax:cpu" in said and "2.00x faster than numpy:cpu mine" in said


def test_a_workload_without_requests_is_ranked_in_the_scope_that_it_has():
    rows = [
        row(on, medians, scope="resident") for on, medians in [("numpy:cpu", SLOW), ("torch:cuda:0", FAST)]
    ]

    assert "Of 1 case, by resident time: torch:cuda:0 wins 1." in summary(*rows)


def test_repeated_requests_are_counted_on_a_line_of_their_own():
    rows = [
        row(),
        row("torch:cuda:0", SLOW),
        row(medians=(8.0, 8.1, 7.9), repeat=8),
        row("torch:cuda:0", (3.0, 3.1, 2.9), repeat=8),
    ]

    assert summary(*rows).splitlines()[2:4] == [
        "Of 1 case, by request time: numpy:cpu wins 1.",
        "Of 1 case, by request time with 8 repeats: torch:cuda:0 wins 1.",
    ]
