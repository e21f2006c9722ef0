"""The hand-written kernels against the libraries, and against a plain copy."""

import math
from statistics import median

from rounds import ratio

import breakeven as be
from breakeven.core import host
from breakeven.core.host import CACHE_MULTIPLE

ROUNDS, ROW_LENGTH = 15, 1024
FUSED = ("elementwise.gelu", "reduction.softmax", "reduction.layernorm")
GPU_ELEMENTS = 2**27


def _rates(workloads, shapes, on, impls, scope):
    """(workload, contender) -> bytes a second in each pass. A pass takes every contender in turn."""
    rows = be.run(
        workloads, shape=shapes, on=on, impl=impls, dtype="float32", scope=scope, passes=ROUNDS, suite="full"
    )
    if faults := rows[~rows.status.isin(["ok", "unsupported"])].note.tolist():
        raise SystemExit(f"not every row ran: {faults}")
    rows = rows[rows.status == "ok"]
    rates = {
        (row.workload, f"{row.target} {row.impl}"): [row.bytes / float(x) for x in row.pass_medians_s.split()]
        for row in rows.itertuples()
    }
    return rates, rows


def cpu_kernels():
    count = math.ceil(CACHE_MULTIPLE * host.assumed_cache_bytes() / 8 / ROW_LENGTH)
    shapes, on = [count * ROW_LENGTH, f"{count}x{ROW_LENGTH}"], "numpy:cpu,numba:cpu,torch:cpu,jax:cpu"
    rates, rows = _rates([*FUSED, "elementwise.copy"], shapes, on, "default,compiled", "resident")

    def best(workload, but=""):
        rivals = [key for key in rates if key[0] == workload and key[1] != but]
        return max(rivals, key=lambda key: median(rates[key]))

    copy = best("elementwise.copy")
    print(f"the fastest copy: {copy[1]}, {median(rates[copy]) / 1e9:.1f} GB/s")
    for name in FUSED:
        ours, rival = rates[name, "numba:cpu default"], best(name, but="numba:cpu default")
        (own,) = rows[(rows.workload == name) & (rows.target == "numba:cpu")].itertuples()
        print(
            f"numba:cpu {name}: {median(ours) / 1e9:.1f} GB/s, error {own.error:.1e} of {own.error_limit:.1e}"
        )
        print(f"  against {rival[1]}, {median(rates[rival]) / 1e9:.1f} GB/s: {ratio(ours, rates[rival])}")
        print(f"  against the copy: {ratio(ours, rates[copy])}")


def gpu_kernels():
    names = ["elementwise.triad", "reduction.sum"]
    try:
        rates, _ = _rates(
            [*names, "transfer.d2d"], GPU_ELEMENTS, "cupy:cuda:0", "default,handwritten", "kernel"
        )
    except ValueError as absence:
        print(f"the CUDA triad and sum: skipped, as {absence}")
        return
    copy = rates["transfer.d2d", "cupy:cuda:0 default"]
    for name in names:
        ours = rates[name, "cupy:cuda:0 handwritten"]
        print(f"CUDA {name}: {median(ours) / 1e9:.0f} GB/s; against a device copy: {ratio(ours, copy)}")
