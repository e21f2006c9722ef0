"""The command line. Each command imports what it needs, so that `--help` is instant."""

import signal
import sys
from typing import Annotated

import typer

import breakeven
from breakeven.errors import BadInput

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

FAULT, BAD_INPUT, INTERRUPTED = 1, 2, 130


def _list(metavar: str, description: str) -> object:
    return typer.Option(metavar=f"{metavar},...", help=description, show_default=False)


def _tell(text: str) -> None:
    print(text, file=sys.stderr)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Where should this work run? Times the same workloads on every CPU, GPU and TPU of this machine,
    checks each answer against FP64, and names the winners.
    """
    if version or not context.invoked_subcommand:
        print(f"breakeven {breakeven.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def devices() -> None:
    """List the targets, what is missing, and what would distort a measurement."""
    from breakeven import host
    from breakeven.measure import discovery
    from breakeven.report import terminal, warnings

    inventory = discovery.discover()
    print(terminal.machine(host.name(), inventory.devices))
    if inventory.missing:
        print("Missing:")
    for missing in inventory.missing:
        print(terminal.wrapped(f"  {missing.driver}: {missing}"))
    for warning in warnings.about_machine():
        _tell(terminal.wrapped(f"warning: {warning}"))


@app.command()
def run(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="WORKLOAD",
            help="A family (gemm, elementwise, reduction, transfer, launch) or one member, such as "
            "elementwise.triad. Default: all.",
        ),
    ] = None,
    on: Annotated[
        list[str] | None, _list("TARGET", "numpy:cpu, torch, cupy:cuda:1, ... Default: all found.")
    ] = None,
    shape: Annotated[list[str] | None, _list("SHAPE", "MxKxN, ROWSxCOLS or N. Default: a sweep.")] = None,
    dtype: Annotated[list[str] | None, _list("DTYPE", "float64, float32, tf32, bfloat16, float16.")] = None,
    scope: Annotated[list[str] | None, _list("SCOPE", "kernel, resident, request, cold.")] = None,
    impl: Annotated[list[str] | None, _list("IMPL", "The implementation. Default: default.")] = None,
    repeat: Annotated[list[str] | None, _list("K", "Time K launches in a row, with one wait.")] = None,
    param: Annotated[list[str] | None, _list("KEY=VALUE", "A further axis: threads=1,2.")] = None,
    suite: Annotated[str, typer.Option(metavar="quick|full", help="How many sizes and dtypes.")] = "quick",
    passes: Annotated[int, typer.Option(metavar="N", help="Fresh processes for each row.")] = 5,
    fallback: Annotated[
        str | None, typer.Option(metavar="cpu", help="Run absent devices' work here.")
    ] = None,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="For one pass of one row.")] = 30,
    out: Annotated[str | None, typer.Option(metavar="FILE.csv", help="Default: results/MACHINE.csv.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Complete an interrupted run.")] = False,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the host's name.")] = None,
) -> None:
    """Measure, write a result file, and say which target wins at which sizes."""
    from breakeven.measure import discovery, engine, jobs
    from breakeven.measure.ledger import Ledger
    from breakeven.measure.options import parse_options, parse_params
    from breakeven.report import terminal, warnings
    from breakeven.report.progress import ProgressLine
    from breakeven.results.writer import parse_path

    options = parse_options(
        workloads or None,
        on=on or None,
        shape=shape or None,
        dtype=dtype or None,
        scope=scope or None,
        impl=impl or None,
        repeat=repeat or None,
        params=parse_params(param or []),
        suite=suite,
        passes=passes,
        fallback=fallback,
        time_limit=time_limit,
        machine=machine,
    )
    wanted = parse_path(out)
    choices, skipped = discovery.choose(options.on, options.fallback)
    ledger = Ledger(jobs.plan(options, choices), options)
    path = (ledger.resume if resume else ledger.create)(wanted)
    if resume:
        started = next(iter(ledger.rows.values())).started_at
        _tell(f"resuming {path}, started {started}: {ledger.measurements_left} measurements left")
    try:
        print(terminal.machine(options.machine, (choice.device for choice in choices)), flush=True)
        for missing in skipped:
            _tell(terminal.wrapped(f"skipped {missing.driver}: {missing}"))
        for warning in warnings.about_machine():
            _tell(terminal.wrapped(f"warning: {warning}"))
        with ProgressLine() as progress:
            engine.execute(ledger, progress)
    except KeyboardInterrupt:
        _tell(
            f"interrupted: {path} holds all that was measured. To finish, run the same command with --resume."
        )
        raise typer.Exit(INTERRUPTED) from None
    rows = list(ledger.rows.values())
    print("\n" + terminal.summary(rows, path))
    if any(row.is_fault for row in rows):
        raise typer.Exit(FAULT)


def main() -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) == signal.SIG_DFL:  # under nohup, it is not
            signal.signal(stop, signal.default_int_handler)
    # A terminal that cannot show µ or ± must not cost the user their summary.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        status = app(prog_name="breakeven", standalone_mode=False)
    except Exception as error:
        # typer's usage errors have no public base class that every supported version shares.
        if not isinstance(error, BadInput) and not hasattr(error, "format_message"):
            raise
        _tell(f"error: {error.format_message() if hasattr(error, 'format_message') else error}")
        status = BAD_INPUT
    sys.exit(status)
