import getpass

import pytest

from breakeven.core import host
from breakeven.measure import privacy


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open /home/ada/x", "cannot open ~/x"),
        ("--xla_dump_to=/scratch/ada/dump", "--xla_dump_to=/scratch/<user>/dump"),
        ("/tmp/torchinductor_ada/a.so", "/tmp/torchinductor_<user>/a.so"),
        ("adapter of /home/adam", "adapter of /home/adam"),
        ("rank 0 on ada-laptop died", "rank 0 on box died"),
        ("<Client ada %20hunter2hunter2>", "<Client <user> %20<secret>>"),
        ("401 for token=hunter2hunter2", "401 for token=<secret>"),
    ],
)
def test_notes_and_settings_name_nobody(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("HUB_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("XLA_FLAGS", text)
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(host, "name", lambda: "ada-laptop")
    assert privacy.settings("box")["XLA_FLAGS"] == privacy.redact(expected, "box") == expected


def test_a_run_s_file_holds_none_of_them(faulty_shell):
    private = {"HOME": "/srv/people/ada", "LOGNAME": "ada", "API_KEY": "hunter2hunter2"}
    faulty_shell.environment |= private | {"XLA_FLAGS": f"--to=/data/ada/hunter2hunter2/{host.name()}"}
    faulty_shell.breakeven("run faulty.raises --on numpy --passes 1 --machine box --out out.csv")
    saved = (faulty_shell.folder / "out.csv").read_text()
    assert "--to=/data/<user>/<secret>/box" in saved and "cannot open ~/secret" in saved
    assert not any(each in saved for each in ("/ada", "hunter2"))
