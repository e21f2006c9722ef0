"""Describes everything that a user's program can depend on, as one JSON document.

At each release, save the description in that release's folder:

    python tests/release/surface.py > tests/release/VERSION/surface.json
"""

import contextlib
import inspect
import io
import json
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import typer

import breakeven as be
from breakeven import cli, pytest_plugin

FILES = Path(__file__).parent / "0.1.0"
GPU, SMALL = "--results made-up-gpu.csv", "gemm --shape 256x256x256"

# There is one command for each kind of answer. They run in FILES.
QUESTIONS = {
    "operation": f"place {SMALL} --price cpu=1,cuda=3 {GPU}",
    "sizes": f"place gemm {GPU}",
    "mix": f"place gemm --mix 16x16x16=9,4096x4096x4096=1 {GPU}",
    "plan": f"place plan.toml {GPU}",
    "model": f"place net.py {GPU}",
    "scaling": f"place {SMALL} --gradients 1e6 --price cuda=3 {GPU}",
    "comparison": "compare made-up-gpu.csv made-up-tpu.csv --fail-above 10% --price cpu=1,cuda=3,tpu=4",
    "peers": "compare made-up-fleet.csv",
}
# The keys of these objects are targets, shapes or machines, and so depend on the rows.
MAPPINGS = ("candidates", "exceptions", "left_out", "operations", "resident", "single")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return [
        {
            "name": "**" if x.kind is x.VAR_KEYWORD else x.name,
            "kind": x.kind.name,
            "default": None if x.default is x.empty else repr(x.default),
        }
        for x in parameters
    ]


def signatures():
    function = be.workload(inputs={"x": "n"}, shapes=[1], name="surface")(lambda xp, x: x + 1)
    methods = {"Machine.place": be.Machine.place, "Machine.predict": be.Machine.predict, "on": function.on}
    callables = {name: getattr(be, name) for name in be.__all__} | methods
    return {name: signature(each) for name, each in callables.items()}


def flags():
    root = typer.main.get_command(cli.app)
    return sorted(
        f"{name} {flag} {'switch' if option.is_flag else 'repeatable' if option.multiple else 'value'}"
        for name, command in {"breakeven": root, **root.commands}.items()
        for option in command.params
        for flag in option.opts
        if flag.startswith("--")
    )


class PytestRecorder:
    """Stands in for pytest's parser and configuration, and notes what the plugin adds to them."""

    def __init__(self):
        self.names = []

    def getgroup(self, *names):
        return self

    def addoption(self, flag, **details):
        self.names.append(flag)

    def addinivalue_line(self, section, line):
        self.names.append(f"{section} {line.partition('(')[0]}")


def pytest_names():
    recorder = PytestRecorder()
    pytest_plugin.pytest_addoption(recorder)
    pytest_plugin.pytest_configure(recorder)
    return sorted([*recorder.names, *(name for name in vars(pytest_plugin) if name == "breakeven_row")])


def entry_points():
    entries = metadata.distribution("breakeven").entry_points
    return sorted(f"{each.group} {each.name}" for each in entries if each.load())


def workload_names():
    (built_in,) = metadata.entry_points(group="breakeven.workloads", name="builtin")
    return sorted(each.name for each in built_in.load())


def key_paths(value, path=""):
    """Yield `path: type` for every value in a JSON document, leaving out the nulls."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from key_paths(each, f"{path}.{'*' if path.endswith(MAPPINGS) else key}")
    elif isinstance(value, list):
        for each in value:
            yield from key_paths(each, f"{path}[]")
    if path:
        yield path
    if isinstance(value, str | int | float):
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def answer(line):
    printed = io.StringIO()
    with contextlib.chdir(FILES), contextlib.redirect_stdout(printed):
        cli.app([*line.split(), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def attribute_paths(value, path=""):
    """Yield the path of every public attribute in an answer of the Python interface."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from attribute_paths(each, f"{path}[]")
    for name in getattr(value, "__dataclass_fields__", ()):
        if not name.startswith("_"):
            yield f"{path}.{name}"
            yield from attribute_paths(getattr(value, name), f"{path}.{name}")


def attributes():
    machine, step = be.Machine(FILES / "made-up-gpu.csv"), be.Step("gemm", "256x256x256")
    answers = {
        "step": step,
        "predict": machine.predict("gemm", "300x700x900", on="torch:cuda:0"),
        "operation": machine.place(step),
        "plan": machine.place([step, step]),
        "scaling": machine.place(step, gradients=1e6),
    }
    return sorted({path for name, each in answers.items() for path in attribute_paths(each, name)})


def columns():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.csv").write_text("workload,shape,dtype,target,scope,median_s\n")
        return [f"{name}: {kind}" for name, kind in be.load(Path(folder, "empty.csv")).dtypes.items()]


NAMES = {
    each.__name__: each for each in (flags, pytest_names, entry_points, workload_names, attributes, columns)
}


if __name__ == "__main__":
    surface = {
        "signatures": signatures(),
        "names": {name: describe() for name, describe in NAMES.items()},
        "json": {name: sorted(set(key_paths(answer(line)))) for name, line in QUESTIONS.items()},
    }
    json.dump(surface, sys.stdout, indent=1)
    print()
