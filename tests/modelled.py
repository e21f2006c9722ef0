"""Every experiment's rows for a machine that does not exist, from a model whose answers are known."""

import math
import random
from dataclasses import replace
from unittest import mock

from helpers import choices

from breakeven.core import host
from breakeven.measure.options import parse_options
from breakeven.measure.planning import plan
from breakeven.measure.result_log import ResultLog
from breakeven.results.merge import with_passes

KIB, MIB = 2**10, 2**20
# For each kind of device: its caches, then the bytes a second and the latency of each, and of memory.
CACHES = {
    "cpu": {1: [32 * KIB] * 4, 2: [MIB] * 4, 3: [64 * MIB]},
    "cuda": {1: [256 * KIB] * 100, 2: [32 * MIB]},
}
BANDWIDTHS = {"cpu": (800e9, 400e9, 200e9, 40e9), "cuda": (20e12, 5e12, 2e12)}
LATENCIES = {"cpu": (1e-9, 4e-9, 20e-9, 100e-9), "cuda": (20e-9, 200e-9, 500e-9)}
PEAKS = {"cpu": 400e9, "cuda": 40e12}
SPEED_UPS = {"float64": 0.5, "tf32": 4, "bfloat16": 8, "float16": 7, "float8_e4m3": 16, "int8": 12}
ERRORS = {"tf32": 3e-4, "bfloat16": 3e-3, "float16": 4e-4, "float8_e4m3": 0.04, "int8": 0.013}
SLOWNESS = {"naive": 10, "tiled": 2, "unfused": 4, "compiled": 1.25, "compressed": 1 / 1.5, "download": 20}
FEEDING_S = {"default": 10, "pinned": 9, "prefetch": 6, "overlap": 5}
STAGES_S = {"pipeline.preprocess": 5, "pipeline.step": 2, "transfer.h2d": 2 / 8, "transfer.d2h": 1 / 8}


def _level(sizes, footprint):
    return sum(footprint > size for size in sizes)


def _seconds(job, row):
    kind, name, shape = job.target.kind, row.workload, job.case.shape
    caches, footprint = CACHES[kind].values(), row.bytes_in + row.bytes_out
    if name == "chase":
        hop_s = LATENCIES[kind][_level([each[0] for each in caches], 4 * shape[0])]
        return hop_s * shape[2] * max(1, shape[1] / 16)
    if name == "pipeline.whole" or name in STAGES_S:
        return STAGES_S.get(name) or FEEDING_S[row.impl]
    if name == "sequence":
        return {"default": 500e-6, "graph": 100e-6, "compiled": 10e-6}[row.impl]
    level = _level(map(sum, caches), footprint)
    keeps_first_level = kind == "cpu" or (name, row.impl) == ("peak.read", "default")
    bandwidth = BANDWIDTHS[kind][level if keeps_first_level else max(1, level)]
    peak, work = PEAKS[kind] * (SPEED_UPS.get(row.dtype, 1) if kind == "cuda" else 1), row.flops
    if name == "gemm" and len(set(shape)) == 1 and kind == "cuda":
        work = 2 * (math.ceil(shape[0] / 128) * 128) ** 3
    if name == "peak.fma" and kind == "cuda":
        work *= max(1, 2**16 / shape[0])
    if cores := job.params.get("cores"):
        peak *= cores / 4 * (1 if job.params["threads"] > cores else 0.8)
    factor = {"gather.random": 16, "branch.random": 2}.get(name, min(8, job.params.get("stride", 1)))
    return (
        factor
        * SLOWNESS.get(row.impl, 1)
        * (1 + (name == "sparse"))
        * max(work / peak, row.bytes / bandwidth)
    )


def rows(name="modelled", noise=0.002):
    found = [
        replace(
            x,
            device=replace(
                x.device, caches=(own := CACHES[x.device.target.kind]), cache_bytes=own[max(own)][0]
            ),
        )
        for x in choices("numpy:cpu", "numba:cpu", "torch:cpu", "torch:cuda:0", "cupy:cuda:0")
    ]
    cores = [[each, each + 4] for each in range(4)]
    with mock.patch.multiple(
        host, cache_bytes=lambda: 64 * MIB, physical_cores=lambda: cores, usable_cores=lambda: 8
    ):
        options = parse_options("experiment", machine=name)
        blank = ResultLog(plan(options, found), options).rows
    generator = random.Random(0)
    return [
        with_passes(
            row, [_seconds(job, row) * x for x in generator.sample([1 - noise, 1, 1 + noise], 3)]
        )._replace(
            source="estimated",
            error=min(ERRORS.get(row.dtype, 1e-7), row.error_limit or 1),
            peak_bytes={"unfused": 4 * row.bytes, "fused": MIB}[row.impl]
            if row.workload == "attention"
            else None,
        )
        for job, row in blank.items()
    ]
