"""Questions about one machine, answered from its rows."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from breakeven.cases import Shape, parse_scope, spelling
from breakeven.dtypes import parse_dtype
from breakeven.errors import BadInput
from breakeven.own.model import Model
from breakeven.own.placing import traced
from breakeven.placement import operation, plan, prediction
from breakeven.placement.catalogue import Catalogue
from breakeven.placement.chain import Chain, check_chain
from breakeven.placement.estimate import Estimate
from breakeven.placement.model import place_model
from breakeven.placement.plan_file import read_plan
from breakeven.placement.question import (
    Step,
    Terms,
    parse_gradients,
    parse_ranks,
    parse_shape_of,
    parse_terms,
)
from breakeven.placement.race import Race
from breakeven.placement.scaling import scale
from breakeven.results.frames import from_frame
from breakeven.results.reader import read_rows

FilePath: TypeAlias = str | os.PathLike[str]
Work: TypeAlias = Step | Iterable[Step] | FilePath


def catalogue_of(rows: pd.DataFrame | FilePath, machine: str | None) -> Catalogue:
    if isinstance(rows, str | os.PathLike):
        return Catalogue(read_rows(Path(rows).expanduser()), machine)
    if not isinstance(rows, pd.DataFrame):
        raise BadInput(f"the rows must be a DataFrame or a result file's path, not {type(rows).__name__}")
    return Catalogue(from_frame(rows), machine)


def parse_work(work: Work, **given: Any) -> tuple[Step | list[Step], Terms]:
    """What is given here overrides a plan file's own settings."""
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(work, str | os.PathLike):
        steps, settings = read_plan(Path(work).expanduser())
        return steps, parse_terms(**settings | given)
    if isinstance(work, Step):
        return work, parse_terms(**given)
    if not isinstance(work, Iterable):
        raise BadInput(f"the work must be a Step, a list of them or a plan file's path, not {work!r}")
    return list(work), parse_terms(**given)


class Machine:
    """`rows` come from `run` or `load`, or are a result file's path. Of several machines, name one.

    Bad input raises ValueError. So does a question that the rows cannot answer, with the command that
    would measure what is missing.
    """

    def __init__(self, rows: pd.DataFrame | FilePath, machine: str | None = None) -> None:
        self._catalogue = catalogue_of(rows, machine)

    def __repr__(self) -> str:
        return f"<Machine {self._catalogue.machine}: {', '.join(self._catalogue.locations)}>"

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
        found = self._catalogue.workload(workload)
        return prediction.predict(
            self._catalogue,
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
            terms = parse_terms(**given)
            trace = traced(work, terms, None if dtype is None else spelling(dtype))
            return place_model(self._catalogue, trace, terms.among)
        if dtype is not None:
            raise BadInput("dtype is for a model: give it to each Step")
        steps, terms = parse_work(work, **given)
        if gradients is not None:
            check_chain(steps := [steps] if isinstance(steps, Step) else steps)
            return scale(self._catalogue, steps, parse_gradients(gradients), parse_ranks(ranks), terms)
        if isinstance(steps, Step):
            return operation.decide(Race(self._catalogue, steps, terms))
        chain = Chain(self._catalogue, steps, terms)
        return plan.describe(chain, chain.cheapest())
