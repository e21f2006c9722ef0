"""Questions about one machine, answered from its rows."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from breakeven.core.cases import Shape, parse_scope, spelling
from breakeven.core.dtypes import parse_dtype
from breakeven.core.errors import BadInput
from breakeven.costmodel.index import ResultIndex
from breakeven.placement import operation, plan, prediction
from breakeven.placement.chain import Chain, check_chain
from breakeven.placement.contest import Contest
from breakeven.placement.model import place_model
from breakeven.placement.plan_file import read_plan
from breakeven.placement.question import (
    PlacementOptions,
    Step,
    parse_gradients,
    parse_placement_options,
    parse_ranks,
)
from breakeven.placement.scaling import scale
from breakeven.placement.tracing import traced
from breakeven.results.estimate import Estimate
from breakeven.results.frames import from_frame
from breakeven.results.reader import read_rows
from breakeven.user.model import Model
from breakeven.workloads import parse_shape_of

FilePath: TypeAlias = str | os.PathLike[str]
Work: TypeAlias = Step | Iterable[Step] | FilePath


def index_of(rows: pd.DataFrame | FilePath, machine: str | None) -> ResultIndex:
    if isinstance(rows, str | os.PathLike):
        return ResultIndex(read_rows(Path(rows).expanduser()), machine)
    if not isinstance(rows, pd.DataFrame):
        raise BadInput(f"the rows must be a DataFrame or a result file's path, not {type(rows).__name__}")
    return ResultIndex(from_frame(rows), machine)


def parse_work(work: Work, **given: Any) -> tuple[Step | list[Step], PlacementOptions]:
    """What is given here overrides a plan file's own settings."""
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(work, str | os.PathLike):
        steps, settings = read_plan(Path(work).expanduser())
        return steps, parse_placement_options(**settings | given)
    if isinstance(work, Step):
        return work, parse_placement_options(**given)
    if not isinstance(work, Iterable):
        raise BadInput(f"the work must be a Step, a list of them or a plan file's path, not {work!r}")
    return list(work), parse_placement_options(**given)


class Machine:
    """`rows` come from `run` or `load`, or are a result file's path. Of several machines, name one.

    Bad input raises ValueError. So does a question that the rows cannot answer, with the command that
    would measure what is missing.
    """

    def __init__(self, rows: pd.DataFrame | FilePath, machine: str | None = None) -> None:
        self._index = index_of(rows, machine)

    def __repr__(self) -> str:
        return f"<Machine {self._index.machine}: {', '.join(self._index.locations)}>"

    def predict(
        self,
        workload: Any,
        shape: str | int | Shape,
        dtype: Any = "float32",
        on: str | None = None,
        scope: str = "request",
    ) -> Estimate:
        """One operation's `seconds`, with a 90% interval from `low` to `high`, and its `basis`.

        `on` may be left out where one target alone has the rows.
        """
        found = self._index.workload(workload)
        return prediction.predict(
            self._index,
            found,
            parse_shape_of(found, shape),
            parse_dtype(spelling(dtype)).name,
            None if on is None else str(on).strip().lower(),
            parse_scope(str(scope)),
        )

    def place(
        self,
        work: Work | Model,
        *,
        dtype: Any = None,
        on: str | Iterable[str] | None = None,
        max_error: float | None = None,
        data_on: str | None = None,
        result_on: str | None = None,
        move_every_step: bool | None = None,
        resident_weights: bool | None = None,
        stream: int | None = None,
        prices: Mapping[str, float] | None = None,
        rank_by: str | None = None,
        max_latency: float | str | None = None,
        gradients: float | None = None,
        ranks: int | Iterable[int] | None = None,
    ) -> Any:
        """A Step is one operation; a list of them, or a plan file, is a chain; a model is traced.

        `dtype` is a model's, as steps state their own.
        The keywords are the options of `breakeven place`, and the answer's attributes are its JSON keys.
        """
        given = {
            "among": on,
            "max_error": max_error,
            "data_on": data_on,
            "result_on": result_on,
            "move_every_step": move_every_step,
            "resident_weights": resident_weights,
            "stream": stream,
            "prices": prices,
            "rank_by": rank_by,
            "max_latency": max_latency,
        }
        if ranks is not None if gradients is None else isinstance(work, Model):
            raise BadInput("ranks need gradients, and gradients need steps")
        if isinstance(work, Model):
            options = parse_placement_options(**given)
            trace = traced(work, options, None if dtype is None else spelling(dtype))
            return place_model(self._index, trace, options.among)
        if dtype is not None:
            raise BadInput("dtype is for a model: give it to each Step")
        steps, options = parse_work(work, **given)
        if gradients is not None:
            check_chain(steps := [steps] if isinstance(steps, Step) else steps)
            return scale(self._index, steps, parse_gradients(gradients), parse_ranks(ranks), options)
        if isinstance(steps, Step):
            return operation.decide(Contest(self._index, steps, options))
        chain = Chain(self._index, steps, options)
        return plan.describe(chain, chain.cheapest())
