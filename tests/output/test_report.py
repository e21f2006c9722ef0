"""The HTML report, as a browser shows it."""

import os
import re
import shutil

import made_up
import modelled
import pytest
from helpers import row
from staging import CHECKOUT

from breakeven.comparison.result_sets import one_per_machine
from breakeven.output.page import document, row_plots
from breakeven.output.page.style import styles
from breakeven.results.writer import ResultFile

NAME = "<b>x</b> [red] $x$ =1+1 &amp;"
ODD_TARGET = "_<img src=x>$y$ --> 世界:tpu:0"
NOTE = "</script><script>document.title='run'</script>"


def joint(machine):
    kinds = [
        ("collective.all_reduce", "nodes=1;ranks=2", 1, 1e-3),
        ("collective.all_reduce", "nodes=1;ranks=2", 20, 5e-3),
        ("transfer.p2p", "nodes=1;peer=0;rank=1;ranks=2", 1, 3e-3),
        ("transfer.p2p", "nodes=1;peer=1;rank=0;ranks=2", 1, 2e-3),
    ]
    common = {"machine": machine, "scope": "resident", "source": "estimated"}
    return [
        row("torch:cuda:0", workload=name, shape=size, params=params, repeat=repeat, medians=[time], **common)
        for name, params, repeat, time in kinds
        for size in ("256", "65536")
    ]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (chromium := os.environ.get("BREAKEVEN_TEST_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("no chromium: install it, or name one in BREAKEVEN_TEST_CHROMIUM")
    playwright = pytest.importorskip("playwright.sync_api")
    folder = tmp_path_factory.mktemp("report")
    odd = made_up.machine(NAME, made_up.CPU | {ODD_TARGET: made_up.TPU["jax:tpu:0"]})
    odd.append(row(machine=NAME, status="failed", note=NOTE)._replace(median_s=None, pass_medians_s=""))
    explaining = [
        each for each in modelled.rows("gpu-box") if ":cuda" in each.target and each.scope == "resident"
    ]
    explaining = [each for each in explaining if each.workload in ("chase", "peak.read", "attention")]
    rows = made_up.machine("gpu-box", made_up.CPU | made_up.GPU) + explaining + joint("gpu-box") + odd
    ResultFile(folder / "both.csv", rows)
    document.write(one_per_machine([str(folder / "both.csv")]), folder / "report.html")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_context(offline=True).new_page()
        page.events = []
        for kind in ("request", "console", "pageerror"):
            page.on(kind, lambda event, kind=kind: page.events.append(kind))
        page.goto((folder / "report.html").as_uri())
        yield page
        browser.close()


def test_it_opens_offline_with_no_further_request_and_no_error(page):
    assert page.events == ["request"]
    assert page.evaluate(
        "(ids => ids.length == new Set(ids).size)([...document.querySelectorAll('[id]')].map(e => e.id))"
    )


def test_the_verdicts_come_first_and_every_section_has_plots(page):
    assert page.locator("h2").all_inner_texts() == [
        "Verdicts",
        *(x.title for x in document.SECTIONS),
        "Why",
        "Rows",
    ]
    verdicts = page.locator("#verdicts").inner_text()
    assert "torch:cuda:0 over the CPU: from between 64x64x64 and 256x256x256" in verdicts
    assert "estimated times" in verdicts and "Best against best" in verdicts and "1 failed" in verdicts
    for section in document.SECTIONS:
        boxes = [each.bounding_box() for each in page.locator(f"#{section.anchor} svg").all()]
        assert len(boxes) >= 2 and all(box["width"] > 300 and box["height"] > 150 for box in boxes)


def test_an_experiment_has_its_finding_and_plots_or_its_command(page):
    text = page.locator("#experiments").inner_text()
    assert (
        "gpu-box, cuda:0: A dependent load takes 20.0 ns at 16.0 KiB" in text
        and "estimated, not measured" in text
    )
    assert "breakeven run experiment.branches" in text and "breakeven run experiment.latency" not in text
    assert {"L2", "ridge", "extra memory"} <= set(page.locator("#experiments svg text").all_text_contents())
    assert re.search(r"\t[0-9.]+\tcompute\t[0-9]+%\t", page.locator("#rows").inner_text())


def test_collectives_are_drawn_once_and_their_repeat_counts_apart(page):
    assert page.locator("#collectives figcaption").all_inner_texts() == [
        f"{title} on gpu-box"
        for title in ("collective.all_reduce", "collective.all_reduce, 20 in a row", "transfer.p2p")
    ]
    assert "p2p" not in page.locator("#transfers").inner_text()


def test_the_slowest_pair_stands_for_all():
    shown = row_plots.slowest_pairs([each for each in joint("box") if each.workload == "transfer.p2p"])
    assert [(each.shape, each.params, each.median_s) for each in shown] == [
        (size, "nodes=1;ranks=2", 3e-3) for size in ("256", "65536")
    ]


def test_crossovers_and_break_even_points_are_marked(page):
    assert "torch:cuda:0 over the CPU" in page.locator("#size svg text").all_text_contents()
    assert "break-even: 13" in page.locator("#repeats svg text").all_text_contents()


def test_a_target_keeps_its_colour(page):
    in_legends = page.evaluate("""[...document.querySelectorAll('[class^=legend] text')].map(text =>
        [text.textContent, text.parentNode.previousElementSibling.querySelector('use')])
        .filter(([, marker]) => marker).map(([name, marker]) => [name, getComputedStyle(marker).fill])""")
    in_tables = page.evaluate("""[...document.querySelectorAll('td > span[style]')].map(span =>
        [span.nextSibling.textContent.trim(), getComputedStyle(span).color])""")
    # The plots join the pairs of ranks in one line.
    pairs = set(map(tuple, in_legends))
    assert pairs == {(re.sub(r"peer=\d;rank=\d;", "", name), colour) for name, colour in in_tables}
    assert len({(name.split()[0], colour) for name, colour in pairs}) == len(dict(map(reversed, pairs))) == 5


def test_text_stays_text(page):
    assert page.title() == f"breakeven: gpu-box, {NAME}" and NAME in page.locator("h3").all_inner_texts()
    assert NOTE in page.locator("#rows").inner_text() and page.locator("b, img").count() == 0
    for anchor in ("size", "parts"):
        assert ODD_TARGET in page.locator(f"#{anchor} svg text").all_text_contents()


def test_the_table_sorts_by_value_and_filters(page):
    def times():
        shown = page.locator("#rows tbody tr:not([hidden])")
        return shown.evaluate_all("rows => rows.map(row => row.cells[7].dataset.value)")

    for descending in (False, True):
        page.get_by_role("button", name="Time").click()
        *known, unknown = times()
        assert unknown == "" and known == sorted(known, key=float, reverse=descending)
    page.fill("#rows input", "cupy 4096x4096x4096 kernel")
    assert len(times()) == 2
    page.fill("#rows input", "")


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.set_viewport_size({"width": 1280, "height": 720})


def test_many_targets_still_look_different():
    assert len(set(styles(f"torch:cuda:{n}" for n in range(28)).values())) == 28


@pytest.mark.parametrize(
    "rows",
    [
        [row()],
        [row(status="inaccurate", error=float("inf"))],
        [row(workload="somebody.else", shape="3x4", error=1e-7), row(scope="cold")],
        [row("torch:cuda:0", scope="kernel"), row("torch:cuda:0", workload="transfer.h2d")],
        [row(shape="9" * 18, medians=[1e9]), row(shape="1", medians=[1e-12])],
    ],
)
def test_a_sparse_file_still_gives_a_page(command, tmp_path, rows):
    done = command("report", ResultFile(tmp_path / "box.csv", rows).path, "--out", tmp_path / "new/page.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{len(rows)} rows, with" in (tmp_path / "new/page.html").read_text()


def test_the_first_format_can_be_reported_and_compared(command, tmp_path):
    stored = CHECKOUT / "tests/release/0.1.0/format-1.csv"
    assert command("report", stored, "--out", tmp_path / "page.html").returncode == 0
    assert not re.search("https?:|/home/|/tmp/", (tmp_path / "page.html").read_text())
    assert command("compare", stored, stored, "--fail-above", "0%").returncode == 0


def test_files_of_one_machine_are_joined_unless_they_repeat_a_row(tmp_path):
    files = {"a": [row()], "b": [row(shape="8")], "c": [row(medians=[2.0])]}
    sides = one_per_machine(
        [str(ResultFile(tmp_path / f"{name}.csv", rows).path) for name, rows in files.items()]
    )
    assert [(side.name, len(side.rows)) for side in sides] == [("box (a.csv)", 2), ("box (c.csv)", 1)]


def test_a_result_file_is_never_replaced_by_the_page(command, tmp_path):
    path = ResultFile(tmp_path / "box.csv", [row()]).path
    before, done = path.read_bytes(), command("report", path, "--out", path)
    assert done.returncode == 2 and "no HTML file" in done.stderr and path.read_bytes() == before
