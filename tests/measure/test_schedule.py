"""Which rows get more passes, which sizes are added, and what may be alive at once."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import case, choices, job, raced, row
from own_code import of_x

from breakeven.measure import crossovers, memory, schedule
from breakeven.measure.options import parse_options
from breakeven.measure.planning import plan
from breakeven.measure.pool import worker_key
from breakeven.measure.result_log import ResultLog
from breakeven.measure.samples import Samples
from breakeven.measure.worker.state import Measurement
from breakeven.results.ranking import rank_rows

OPTIONS = parse_options("elementwise.add")
RIVALS = ("numpy:cpu", "jax:cpu")
GIB = 2**30


def still_open(rows):
    samples = {job: Samples(earlier=row) for job, row in rows.items()}
    return [job for jobs in schedule.open_contests(rows, samples, OPTIONS) for job in jobs]


def contest(seed, factor, noise):
    """Give two rivals passes for as long as the schedule asks, and return their ranking and the passes."""
    generator = np.random.default_rng(seed)
    times = np.exp(generator.normal(0, noise, (2, schedule.MAX_PASSES, 1))) * [[[1]], [[factor]]]
    for passes in range(schedule.FEW_PASSES, schedule.MAX_PASSES + 1):
        rows = {
            job(case("elementwise.add", 1024), name, "request"): raced(each[:passes].tolist(), name)
            for name, each in zip(RIVALS, times, strict=True)
        }
        if not still_open(rows):
            return rank_rows(rows.values()), passes
    raise AssertionError("the contest never closed")


@pytest.mark.slow
def test_looking_after_every_pass_keeps_the_error_rate():
    assert sum(contest(seed, 1.0, 0.2)[0].decisive for seed in range(400)) <= 0.055 * 400


@pytest.mark.parametrize(
    ("factor", "noise", "outcome", "least", "most"),
    [(3.0, 0.03, "win", 3, 3), (1.0, 0.003, "tie", 3, 3), (1.25, 0.08, "win", 5, 12)],
)
def test_passes_go_where_the_doubt_is(factor, noise, outcome, least, most):
    rankings, passes = zip(*(contest(seed, factor, noise) for seed in range(20)), strict=True)
    assert {each.outcome for each in rankings} == {outcome} and least <= np.median(passes) <= most


def test_a_clear_loser_gets_no_further_passes():
    times = {"numpy:cpu": (1.0, 1.3, 0.8), "jax:cpu": (1.2, 0.9, 1.1), "torch:cpu": (90, 120, 75)}
    rows = {
        job(case("elementwise.add", 1024), name, "request"): raced([[x] for x in each], name)
        for name, each in times.items()
    }
    assert {str(each.target) for each in still_open(rows)} == set(RIVALS)


def sizes_after_search(seconds):
    """Return the sizes at which the search ends, given the two rivals' times as a function of the size."""

    def measured(jobs):
        times = {x: seconds(x.case.shape[0])[RIVALS.index(str(x.target))] for x in jobs}
        return {x: raced([[t]] * 3, str(x.target), shape=str(x.case.shape[0])) for x, t in times.items()}

    rows = measured(job(case("elementwise.add", n), x, "request") for n in (256, 2**20) for x in RIVALS)
    while added := [each for jobs in crossovers.sizes_to_add(rows, OPTIONS) for each in jobs]:
        rows |= measured(added)
    return sorted({each.case.shape[0] for each in rows})


@pytest.mark.parametrize("seed", range(10))
def test_a_crossover_is_located_within_a_factor_of_one_and_a_half(seed):
    crossover = 2 ** np.random.default_rng(seed).uniform(8.1, 19.9)
    sizes = sizes_after_search(lambda n: (1.0 if n < crossover else 4.0, 2.0))
    below, above = max(n for n in sizes if n < crossover), min(n for n in sizes if n > crossover)
    assert above / below <= 1.5 and len(sizes) <= 8


def test_the_search_ends_inside_a_tie_and_does_not_start_without_a_change_of_winner():
    assert sizes_after_search(lambda n: ((n / 2**14) ** 0.2, 1.0)) == [256, 2**14, 2**20]
    assert sizes_after_search(lambda n: (1.0, 2.0)) == [256, 2**20]


def test_an_added_shape_keeps_the_axes_that_do_not_change():
    assert crossovers.between((16, 256), (4096, 256)) == (256, 256)
    assert crossovers.between((16, 4096), (4096, 16)) is None


def planned(*targets, **device):
    selected = [replace(x, device=replace(x.device, **device)) for x in choices(*targets)]
    return plan(OPTIONS, selected)


def targets_of(batches):
    return [sorted({str(each.target) for each in batch}) for batch in batches]


def test_rivals_share_one_batch_if_there_is_memory_and_every_job_is_in_one_batch_if_not():
    jobs = planned("numpy:cpu", "jax:cpu", "torch:cpu", "cupy:cuda:0")
    assert len(memory.batches(jobs, 64 * GIB)) == 1
    batches = memory.batches(jobs, 3 * GIB)
    assert len(batches) == 3 and sorted(str(x) for batch in batches for x in batch) == sorted(map(str, jobs))


@pytest.mark.parametrize("device", [{"is_exclusive": True}, {"memory_bytes": 2 * GIB}])
def test_a_device_that_admits_one_process_gets_one_worker_at_a_time(device):
    jobs = planned("torch:cuda:0", "cupy:cuda:0", **device)
    assert [len(set(map(worker_key, batch))) for batch in memory.batches(jobs, 64 * GIB)] == [1, 1]


def test_a_tpu_has_one_owner_and_the_cpu_races_beside_it():
    jobs = [*planned("jax:tpu:0", "jax:tpu:1", is_exclusive=True), *planned("numpy:cpu")]
    assert targets_of(memory.batches(jobs, 64 * GIB)) == [["jax:tpu:0", "numpy:cpu"], ["jax:tpu:1"]]


@pytest.mark.parametrize("seed", range(5))
def test_a_race_fits_in_memory_and_has_one_dtype(seed):
    generator = np.random.default_rng(seed)
    cases = [
        {job(case("elementwise.add", n + 1, dtype), on): row(bytes=int(2**size)) for on in RIVALS}
        for dtype in ("float32", "float64")
        for n, size in enumerate(generator.uniform(20, 30, 12))
    ]
    rows = {each: held for members in cases for each, held in members.items()}
    races = list(memory.races(cases, 3 * GIB))
    assert [each for race in races for each in race] == list(rows)
    for race in races:
        assert sum(rows[each].bytes for each in race) <= 0.4 * 3 * GIB
        assert len({each.case.dtype for each in race}) == 1


def test_a_worker_that_cannot_free_a_device_s_memory_ends_after_a_large_race():
    jobs = [job(case("elementwise.add", 1024), on) for on in ("jax:cuda:0", "torch:cuda:0", "jax:cpu")]
    assert memory.to_restart(dict.fromkeys(jobs, row(bytes=2**20))) == []
    assert memory.to_restart(dict.fromkeys(jobs, row(bytes=30 * GIB))) == jobs[:1]


def test_a_version_that_compiles_waits_for_its_cold_row_while_its_rivals_go_ahead():
    options = parse_options(of_x(lambda x: x + 1), passes=1)
    log, order = ResultLog(plan(options, choices("numpy:cpu", "numba:cpu")), options), []
    while jobs := schedule.next_owed(log, lambda job: False, with_afterthoughts=True):
        order.append({(job.target.library, job.scope == "cold") for job in jobs})
        for each in jobs:
            log.record(each, Measurement("ok", samples=[1.0]))
    assert order == [{("numpy", False)}, {("numba", True)}, {("numba", False)}, {("numpy", True)}]


def test_a_costly_open_contest_waits_until_the_cheap_ones_have_had_as_much_time():
    options = parse_options("elementwise.add", shape="10,20", scope="request")
    log = ResultLog(plan(options, choices(*RIVALS)), options)
    for each in log.rows:
        for race, seconds in zip(
            "abc", (1.0, 1.3, 0.8) if each.target.library == "jax" else (1, 1, 1), strict=True
        ):
            log.record(each, Measurement("ok", samples=[seconds]), race)
        log.samples[each].spent_s = 5 if each.case.shape == (20,) else 0.1
    log.update_rows()
    assert {each.case.shape for each in schedule.next_extra(log)} == {(10,)}
    for each in schedule.next_extra(log):
        log.samples[each].spent_s = 3
    assert len(schedule.next_extra(log)) == 4
