"""Placement decisions as tests. The times in hypothetical-gpu.csv are made up: commit your server's own."""

from pathlib import Path

import breakeven as be

HERE = Path(__file__).parent
SERVER = HERE / "hypothetical-gpu.csv"


def test_one_product_stays_on_the_cpu():
    be.assert_placement(be.Step("gemm", "256x256x256", "bfloat16"), on="torch:cpu", results=SERVER)


def test_ten_products_go_to_the_gpu():
    work = be.Step("gemm", "256x256x256", "bfloat16", repeat=10)
    be.assert_placement(work, on="torch:cuda:0", within="10%", results=SERVER)


def test_the_whole_plan_on_the_gpu_is_near_enough():
    be.assert_placement(HERE / "plan.toml", on="torch:cuda:0", within="15%", results=SERVER)


def test_live():
    """Without a GPU, this checks each step's result on the CPU, and is then skipped as inconclusive."""
    be.assert_placement(HERE / "plan.toml", on="cupy:cuda:0", within="15%", live=True)
