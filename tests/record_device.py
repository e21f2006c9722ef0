"""`make record-device`: record a real accelerator for this project's results, and for its tests to replay."""

import argparse
import contextlib
import importlib.util
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import device_behaviour
from check_device import accelerators
from remote import TESTS, Remote

from breakeven.backends import registry
from breakeven.core.dtypes import TF32
from breakeven.core.errors import BadInput

MODELS = {"resnet18.py": "timm", "minilm.py": "transformers", "distilgpt2.py": "transformers"}
STEPS = ("behaviour", "suite", "models")
SUITE_BUDGET, MODELS_BUDGET = "8m", "2m"


def behaviour(there, count, side):
    """Return what the tests can replay of this target. That is nothing for a library without a simulator."""
    device, found = there.device, {}
    if registry.adapter(device.target).spec.has_events:
        found["behaviour"] = there(device_behaviour.copies, count)
        if TF32.name not in device.unsupported_dtypes:
            found["behaviour"] |= there(device_behaviour.precision, dtype=TF32)
    if device.target.library == "jax":
        found["trace"] = there(device_behaviour.profiler_trace, side)
    return {"device": device.name, "versions": device.versions} | found


def record_behaviour(devices, path, count, side):
    recording = {}
    for device in devices:
        with contextlib.closing(Remote(device)) as there:
            recording[device.target.backend] = behaviour(there, count, side)
        path.write_text(json.dumps(recording, indent=1))
    print(f"Wrote {path}.", flush=True)


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "breakeven", "run", *map(str, arguments)]).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"some of {', '.join(STEPS)} (default: all)")
    parser.add_argument("--on", help="targets (default: all)")
    parser.add_argument(
        "--out", type=Path, help="one folder for all files (default: results/ and tests/recordings/)"
    )
    parser.add_argument("--side", type=int, default=4096, help="of the profiled GEMM")
    parser.add_argument("--count", type=int, default=2**26, help="elements of the copies")
    arguments = parser.parse_args()
    if set(steps := arguments.steps or STEPS) - set(STEPS):
        parser.error(f"the steps are {', '.join(STEPS)}")
    devices, missing = accelerators(arguments.on)
    if not devices:
        sys.exit("\n".join(["No accelerator to record.", *(f"  {each.backend}: {each}" for each in missing)]))

    name = re.sub(r"\W+", "-", devices[0].name.lower()).strip("-")
    stem, statuses = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}", [0]
    results, recordings = arguments.out or TESTS.parent / "results", arguments.out or TESTS / "recordings"
    common = ["--machine", name, *(["--on", arguments.on] if arguments.on else [])]
    if "behaviour" in steps:
        recordings.mkdir(parents=True, exist_ok=True)
        try:
            record_behaviour(devices, recordings / f"{stem}.json", arguments.count, arguments.side)
        except Exception as error:  # the suite is worth having all the same
            print(f"The recording is incomplete: {error}", file=sys.stderr)
            statuses.append(1)
    if "suite" in steps:
        statuses.append(run(*common, "--budget", SUITE_BUDGET, "--out", results / f"{stem}.csv"))
    for file, library in MODELS.items() if "models" in steps else ():
        if not importlib.util.find_spec(library):
            print(f"Skipped {file}, as {library} is not installed.")
            continue
        out = results / f"{stem}-{Path(file).stem}.csv"
        statuses.append(
            run(TESTS.parent / "examples/models" / file, *common, "--budget", MODELS_BUDGET, "--out", out)
        )
    return max(statuses)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BadInput as error:
        sys.exit(f"error: {error}")
