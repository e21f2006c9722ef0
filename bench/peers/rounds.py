"""Each round takes ours and the peers' in turn, so that both meet the same noise."""

from statistics import median

import breakeven as be


def resident_rows(workload, shape, on, dtype="float32"):
    rows = be.run(workload, shape=shape, on=on, dtype=dtype, scope="resident", passes=1, suite="full")
    if set(rows.status) != {"ok"}:
        raise SystemExit(f"{workload} did not run: {rows.note.tolist()}")
    return rows


def alternate(rounds, **readers):
    readings = [{name: read() for name, read in readers.items()} for _ in range(rounds)]
    return {name: [each[name] for each in readings] for name in readers}


def ratio(ours, theirs):
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f} over {len(ratios)} rounds)"
