from pathlib import Path

import pytest

import breakeven

FRAMEWORKS = {"torch", "jax", "cupy", "numba"}
RESULTS = Path(__file__).parents[1] / "results/xeon-2core.csv"


@pytest.mark.parametrize(
    ("code", "forbidden"),
    [
        ("import breakeven.cli, breakeven.pytest_plugin", {"numpy", "pandas", "scipy", *FRAMEWORKS}),
        ("import breakeven as be; be.run('launch', on='torch:cpu', passes=1)", FRAMEWORKS),
        (f"import breakeven as be; be.Machine({str(RESULTS)!r}).place(be.Step('launch', 1))", FRAMEWORKS),
        ("import breakeven.measure.worker.state, breakeven.kernels", {"pandas", "scipy", *FRAMEWORKS}),
    ],
)
def test_nothing_heavy_is_imported_where_it_is_not_used(shell, code, forbidden):
    done = shell.python("-c", f"{code}; import sys; print(*sys.modules)")
    assert done.returncode == 0 and not forbidden & set(done.stdout.split())


def test_the_public_surface():
    assert breakeven.__all__ == [
        *(
            "Machine",
            "Step",
            "assert_placement",
            "compare",
            "load",
            "model",
            "race",
            "report",
            "run",
            "summary",
            "workload",
        )
    ]
