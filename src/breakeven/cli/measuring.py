"""Define the commands `breakeven devices` and `breakeven run`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from breakeven.cli.common import comma_list, options_of, tell
from breakeven.core.errors import BadInput
from breakeven.output.layout import wrapped


def devices() -> None:
    """List the targets, what is missing, and what would distort a measurement."""
    from breakeven.core import host
    from breakeven.measure import discovery
    from breakeven.output import terminal, warnings

    inventory = discovery.discover()
    print(terminal.machine(host.name(), inventory.devices))
    if inventory.missing:
        print("Missing:")
    for missing in inventory.missing:
        print(wrapped(f"  {missing.backend}: {missing}"))
    print(terminal.meters(inventory.devices))
    for warning in (*filter(None, map(inventory.loss, inventory.missing)), *warnings.about_machine()):
        tell(wrapped(f"warning: {warning}"))


def run(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="WORKLOAD|FILE.py",
            help="A family (gemm, elementwise, reduction, transfer, launch, collective) or one member, such "
            "as elementwise.triad; or a file of your own functions and models. To learn why a device wins or "
            "loses: experiment, or one such as experiment.roofline. Default: the suite.",
        ),
    ] = None,
    on: Annotated[
        list[str] | None, comma_list("TARGET", "numpy:cpu, torch, cupy:cuda:1, ... Default: all found.")
    ] = None,
    shape: Annotated[
        list[str] | None, comma_list("SHAPE", "MxKxN, ROWSxCOLS or N. Default: a sweep.")
    ] = None,
    dtype: Annotated[
        list[str] | None, comma_list("DTYPE", "float64, float32, tf32, bfloat16, float16, fp8, int8.")
    ] = None,
    scope: Annotated[list[str] | None, comma_list("SCOPE", "kernel, resident, request, cold.")] = None,
    impl: Annotated[
        list[str] | None, comma_list("IMPL", "Such as unfused or tiled. Default: default.")
    ] = None,
    repeat: Annotated[list[str] | None, comma_list("K", "Time K launches in a row, with one wait.")] = None,
    param: Annotated[
        list[str] | None,
        comma_list(
            "KEY=VALUE", "A further axis: threads=1,2; cores; stride; staging=pinned; load=sustained."
        ),
    ] = None,
    suite: Annotated[str, typer.Option(metavar="quick|full", help="full has the experiments too.")] = "quick",
    passes: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Measure each row in exactly N fresh processes, and add no sizes. Default: at least 3, "
            "and more where a contest is close.",
        ),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="90s", help="End the whole run within this time, and say what was left out."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="REVISION",
            help="Race the functions and models in FILE.py against those of this git revision, such as main.",
        ),
    ] = None,
    fail_above: Annotated[
        str | None,
        typer.Option(
            metavar="5%", help="With --against, exit with 1 if a row is clearly more than this slower."
        ),
    ] = None,
    fallback: Annotated[
        str | None, typer.Option(metavar="cpu", help="Run absent devices' work here.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give up a row whose set-up or turn takes longer.")
    ] = 30,
    out: Annotated[str | None, typer.Option(metavar="FILE.csv", help="Default: results/MACHINE.csv.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Complete an interrupted run.")] = False,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the host's name.")] = None,
    trace: Annotated[
        str | None, typer.Option(metavar="FILE.json", help="Then trace each request, for Perfetto.")
    ] = None,
    ranks: Annotated[
        list[str] | None, comma_list("N", "Of a collective on this machine. Default: all, or 2.")
    ] = None,
    energy: Annotated[bool, typer.Option("--energy", help="Then meter each row, for 1 or 2 s.")] = False,
) -> None:
    """Measure, write a result file, and say which target wins at which sizes."""
    given = options_of(
        locals(), besides=("workloads", "param", "out", "resume", "trace", "against", "fail_above")
    )
    started = time.monotonic()  # a budget includes the imports
    from breakeven.cli import running
    from breakeven.comparison.pairs import DEFAULT_THRESHOLD
    from breakeven.core.cases import parse_share
    from breakeven.measure.against import racing
    from breakeven.measure.distributed.rendezvous import is_launched
    from breakeven.measure.options import Options, parse_options, parse_params
    from breakeven.results.writer import parse_path

    parse: Callable[..., Options] = partial(
        parse_options, params=parse_params(param or []), started=started, **given
    )
    out_path, trace_path = parse_path(out), parse_path(trace)
    if against is not None:
        if resume or is_launched():
            raise BadInput("--against goes with neither --resume nor torchrun")
        threshold = DEFAULT_THRESHOLD if fail_above is None else parse_share("--fail-above", fail_above)
        race = racing(workloads or [], against, threshold, time_limit, parse)
        raise typer.Exit(running.against_revision(race, fail_above is not None, out_path, trace_path))
    if fail_above is not None:
        raise BadInput(
            "--fail-above needs --against REVISION. To gate two result files, use `breakeven compare`"
        )
    if is_launched():
        if resume or trace:
            raise BadInput("--resume and --trace are for one machine, without torchrun")
        raise typer.Exit(running.under_torchrun(lambda: parse(workloads or None, is_launched=True), out_path))
    raise typer.Exit(running.on_this_machine(parse(workloads or None), out_path, resume, trace_path))
