import ast
from pathlib import Path

import pytest

import breakeven

FRAMEWORKS = {"torch", "jax", "cupy", "numba"}
SOURCE = Path(breakeven.__file__).parent
RESULTS = Path(__file__).parents[1] / "results/epyc-2core.csv"


@pytest.mark.parametrize(
    ("code", "forbidden"),
    [
        ("import breakeven.cli, breakeven.pytest_plugin", {"numpy", "pandas", "scipy", *FRAMEWORKS}),
        ("import breakeven as be; be.run('launch', on='torch:cpu', passes=1)", FRAMEWORKS),
        (f"import breakeven as be; be.Machine({str(RESULTS)!r}).place(be.Step('launch', 1))", FRAMEWORKS),
        ("import breakeven.measure.session, breakeven.kernels", {"pandas", "scipy", *FRAMEWORKS}),
    ],
)
def test_nothing_heavy_is_imported_where_it_is_not_used(shell, code, forbidden):
    done = shell.python("-c", f"{code}; import sys; print(*sys.modules)")
    assert done.returncode == 0 and not forbidden & set(done.stdout.split())


@pytest.mark.parametrize(
    ("package", "upstream"),
    [
        ("results", ("measure", "backends", "kernels", "placement", "report")),
        ("placement", ("measure", "backends", "kernels", "report")),
        ("comparison", ("measure", "backends", "kernels", "report")),
        ("experiments", ("measure", "backends", "kernels", "report.page")),
        ("report", ("measure", "backends", "kernels")),
        ("backends", ("measure", "results", "kernels", "placement", "report")),
    ],
)
def test_data_flows_one_way(package, upstream):
    nodes = [
        node for path in (SOURCE / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    imported = [
        f"{node.module}.{name.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for name in node.names
    ]
    assert imported and not [
        name for name in imported if name.startswith(tuple(f"breakeven.{each}" for each in upstream))
    ]


def test_the_public_surface():
    assert breakeven.__all__ == ["Machine", "Step", "assert_placement", "load", "model", "run", "workload"]
