"""`breakeven place`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from breakeven.cli.common import comma_list, print_json
from breakeven.core.errors import BadInput


def _refuse(situation: str, **given: object) -> None:
    for name, value in given.items():
        if value is not None and value is not False:
            raise BadInput(f"--{name.replace('_', '-')} does not go with {situation}")


def place(
    work: Annotated[
        str,
        typer.Argument(
            metavar="WORKLOAD|PLAN.toml|MODEL.py",
            help="A workload, a chain of steps, or a model to trace.",
        ),
    ],
    results: Annotated[
        list[Path], typer.Option(metavar="FILE.csv", help="What `run` wrote. May be given several times.")
    ],
    shape: Annotated[
        str | None, typer.Option("--shape", metavar="SHAPE", help="Default: ranges of the measured ones.")
    ] = None,
    mix: Annotated[
        list[str] | None, comma_list("SHAPE=SHARE", "Several shapes, each with its frequency.")
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option("--dtype", metavar="DTYPE", help="Default: float32; with --max-error, the fastest."),
    ] = None,
    repeat: Annotated[
        int | None, typer.Option(metavar="K", help="Operations for each upload and download.")
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(metavar="E", help="The largest error against FP64.")
    ] = None,
    data_on: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="Where the inputs are: cpu (default), cuda:0, ...")
    ] = None,
    result_on: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="Where the result must go. Default: cpu.")
    ] = None,
    resident_weights: Annotated[
        bool, typer.Option("--resident-weights", help="Only the first input has to move.")
    ] = False,
    move_every_step: Annotated[
        bool, typer.Option("--move-every-step", help="Every operation pays its own transfers.")
    ] = False,
    stream: Annotated[int | None, typer.Option(metavar="N", help="N requests, pipelined.")] = None,
    price: Annotated[
        list[str] | None, comma_list("TARGET=AMOUNT", "For an hour, as in cpu=0.4,cuda=2.5.")
    ] = None,
    rank_by: Annotated[str | None, typer.Option(metavar="time|energy|cost", help="Default: time.")] = None,
    max_latency: Annotated[str | None, typer.Option(metavar="5ms", help="Leave out what is slower.")] = None,
    gradients: Annotated[
        str | None, typer.Option(metavar="N", help="Split the work over devices, then all-reduce N elements.")
    ] = None,
    ranks: Annotated[list[str] | None, comma_list("N", "With --gradients. Default: 1 to 64.")] = None,
    on: Annotated[list[str] | None, comma_list("TARGET", "Consider only these.")] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Of several in the file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Say where work belongs, and when that flips. It needs a result file and no device."""
    from breakeven.core.dtypes import parse_dtype
    from breakeven.costmodel.index import ResultIndex
    from breakeven.output import answers
    from breakeven.placement import mix as mixes
    from breakeven.placement import plan_file, question, tracing
    from breakeven.results.reader import read_rows
    from breakeven.user import files
    from breakeven.user.trace import Trace

    flags = {
        "data_on": data_on,
        "result_on": result_on,
        "max_error": max_error,
        "move_every_step": move_every_step or None,
        "resident_weights": resident_weights,
        "stream": stream,
        "among": on,
        "prices": price or None,
        "rank_by": rank_by,
        "max_latency": max_latency,
    }
    options, count = question.parse_placement_options(**flags), 1 if repeat is None else repeat
    dtype = None if dtype is None else parse_dtype(dtype).name

    def index() -> ResultIndex:
        return ResultIndex([row for path in results for row in read_rows(path.expanduser())], machine)

    def split(steps: list[question.Step], options: question.PlacementOptions) -> answers.Answer:
        size, counts = question.parse_gradients(gradients), question.parse_ranks(ranks)
        return answers.for_ranks(index(), steps, size, counts, options)

    if ranks and gradients is None:
        raise BadInput("--ranks needs --gradients, the elements that the ranks all-reduce")
    subject: Trace | str = work
    if files.is_file(work):
        subject = files.with_file(work, partial(tracing.subject, options=options, dtype=dtype, batch=shape))
    work = subject if isinstance(subject, str) else subject.name
    if not isinstance(subject, str):
        _refuse("a traced model", mix=mix or None, repeat=repeat, gradients=gradients)
        answer = answers.for_model(index(), subject, options)
    elif work.lower().endswith(".toml") or "/" in work:
        _refuse("a plan, whose steps state their own", shape=shape, mix=mix or None, repeat=repeat)
        _refuse("a plan", stream=stream)
        steps, settings = plan_file.read_plan(Path(work), dtype)
        settings |= {name: value for name, value in flags.items() if value is not None}
        options = question.parse_placement_options(**settings)
        answer = (
            answers.for_plan(index(), steps, options, work) if gradients is None else split(steps, options)
        )
    elif mix:
        _refuse("--mix", shape=shape, stream=stream, gradients=gradients)
        shares = [(question.Step(work, each, dtype, count), share) for each, share in mixes.parse_mix(mix)]
        answer = answers.for_mix(index(), shares, options)
    elif shape is not None:
        step = question.Step(work, shape, dtype, count)
        answer = (
            answers.for_operation(index(), step, options) if gradients is None else split([step], options)
        )
    else:
        _refuse(
            "a range of sizes: give --shape", gradients=gradients, price=None if rank_by else price or None
        )
        rows = index()
        answer = answers.for_sizes(rows, rows.workload(work), dtype, count, options)
    if as_json:
        print_json(answer.document)
    else:
        print(answer.text)
