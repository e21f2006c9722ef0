import random

import pytest
from helpers import row

from breakeven.core import files
from breakeven.results import writer
from breakeven.results.reader import read_rows


@pytest.mark.parametrize("count", [200, 800])
def test_the_bytes_written_grow_linearly_and_the_file_always_holds_the_latest_rows(
    tmp_path, monkeypatch, count
):
    written, generator = [], random.Random(count)
    for name in ("replace", "append"):
        write = getattr(files, name)
        monkeypatch.setattr(
            files, name, lambda path, data, write=write: written.append(len(data)) or write(path, data)
        )
    monkeypatch.setattr(writer, "MAX_REWRITTEN_BYTES", 1000)
    file, latest = writer.ResultFile(tmp_path / "a.csv"), {}
    for passes in (1, 2, 3):
        for size in generator.sample(range(1, count + 1), count):
            latest[size] = row(medians=[1.5] * passes, shape=str(size), run_id="a run")
            file.save(latest[size])
            if generator.random() < 0.004:
                assert read_rows(file.path) == list(latest.values())
    assert read_rows(file.path) == list(latest.values())
    file.compact()
    assert file.path.read_text().count("\n") == count + 1 and sum(written) < 10 * file.path.stat().st_size
