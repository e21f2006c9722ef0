"""This module predicts the time of each operation of a traced model, from whatever rows a target has."""

import contextlib
import math
from collections.abc import Iterator

from breakeven import workloads
from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT32, TF32, DType
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.results.estimate import ZERO, Estimate, at_most, times, total
from breakeven.results.rates import CACHE_MULTIPLE, cache_bytes
from breakeven.user.trace import TracedOperation, WorkloadCall, streaming, unfused_attention

PRODUCTS = ("gemm", "batched.gemm", "attention")
# These workloads can stand in for any other work that is bound by memory. The best stand-in comes first.
STREAMS = (
    *("elementwise.add", "elementwise.triad", "elementwise.copy"),
    *("reduction.dot", "reduction.sum", "elementwise.gelu"),
)
ROW_LENGTH = 1024


class NoUsableRows(Exception):
    """The target has no valid rows from which this work could be predicted. The message says why."""


def _moved(piece: WorkloadCall) -> int:
    return workloads.counted()[piece.workload].elements_moved(piece.shape)


class OpCostModel:
    """Predicts the operations of a traced model on one target, and records which stand-ins it used.

    An operation consists of pieces, each of which is one call of a built-in workload.
    """

    def __init__(self, index: ResultIndex, target: str, dtype: DType) -> None:
        self.index, self.target, self.dtype = index, target, dtype
        self.location = index.locations[target]
        self.is_accelerator = self.location.device != "cpu"
        self.cache_bytes = max(cache_bytes(row) for row in index.rows if row.target == target)
        self.stand_ins: dict[str, str] = {}  # a workload without rows -> what was charged for it
        self.waits_each_time = False  # whether a whole wait was charged for lack of `repeat` rows
        self._exclusion_reason = ""

    def _profile(self, piece: WorkloadCall, dtype: DType) -> Profile | None:
        """Return the best valid profile for this piece, or None if there is none.

        The default implementation without params is preferred, because a model runs the library's own kernel
        on all its threads.
        """
        workload = self.index.known.get(piece.workload)
        if not workload or workload.unpredictable_reason(piece.shape):
            return None
        profiles = self.index.profiles(workload.name)
        matching = [each for each in profiles if each.target == self.target and each.dtype == dtype]
        for profile in sorted(matching, key=lambda each: (each.impl != "default", bool(each.params))):
            if not (exclusion_reason := profile.exclusion_reason(piece.shape)):
                return profile
            self._exclusion_reason = f"{piece.workload} {exclusion_reason}"
        return None

    def _time_from_rows(self, piece: WorkloadCall, dtype: DType) -> Estimate | None:
        """Return the time of this piece from the rows of its own workload, or None if there are none."""
        if not (profile := self._profile(piece, dtype)):
            return None
        if self.is_accelerator and (queued := profile.marginal_time(piece.shape)):
            return queued
        self.waits_each_time |= self.is_accelerator
        if resident_time := profile.resident_time(piece.shape):
            return resident_time
        request = profile.time("request", piece.shape)
        return at_most(request) if request else None

    def _substitutes(self, piece: WorkloadCall) -> Iterator[tuple[WorkloadCall, DType]]:
        """Yield pieces that move as many bytes as this one, each with its dtype, the most similar first."""
        for dtype in dict.fromkeys([FLOAT32 if self.dtype == TF32 else self.dtype, FLOAT32]):
            moved = _moved(piece) * self.dtype.itemsize / dtype.itemsize
            if dtype.itemsize == self.dtype.itemsize:
                yield piece, dtype
            for name in STREAMS:
                arrays = _moved(WorkloadCall(name, (ROW_LENGTH,))) / ROW_LENGTH
                yield WorkloadCall(name, (math.ceil(moved / arrays),)), dtype
        yield WorkloadCall("gemm", (math.ceil(_moved(piece) / ROW_LENGTH), ROW_LENGTH, 1)), self.dtype

    def _product_time(self, piece: WorkloadCall) -> Estimate:
        """Return the time of a matrix product or of attention. Without rows, use simpler products."""
        if known := self._time_from_rows(piece, self.dtype):
            return known
        if piece.workload == "attention":
            heads, tokens, width = piece.shape
            self.stand_ins["attention"] = "two products and a softmax"
            return total(*map(self._piece_time, unfused_attention(heads, tokens, tokens, width, width)))
        if piece.workload == "batched.gemm":
            batch, m, k, n = piece.shape
            self.stand_ins["batched.gemm"] = "one tall gemm"
            reading = self._piece_time(streaming(batch * (m * k + k * n + m * n)))
            multiplying = self._product_time(WorkloadCall("gemm", (batch * m, k, n)))
            return max(multiplying, reading, key=lambda each: each.seconds)
        raise self._no_rows_error()

    def _no_rows_error(self) -> NoUsableRows:
        others = {each.dtype.name for each in self.index.profiles("gemm") if each.target == self.target}
        hint = f", only {', '.join(sorted(others))}: see --dtype" if others else ""
        return NoUsableRows(self._exclusion_reason or f"it has no {self.dtype} gemm rows{hint}")

    def _piece_time(self, piece: WorkloadCall) -> Estimate:
        """Return the time of any piece. Raise NoUsableRows if neither it nor a substitute has rows."""
        if piece.workload in PRODUCTS:
            return self._product_time(piece)
        for other, dtype in self._substitutes(piece):
            if known := self._time_from_rows(other, dtype):
                if other != piece:
                    self.stand_ins[piece.workload] = f"{dtype} {other.workload} of as many bytes"
                return known
        raise self._no_rows_error()

    def _allocation(self, elements: int) -> Estimate:
        """Return the time to allocate an output of this many elements.

        Fresh host memory costs page faults. An accelerator's memory comes from a pool, and costs nothing.
        """
        piece = WorkloadCall(STREAMS[0], (math.ceil(elements * self.dtype.itemsize / FLOAT32.itemsize),))
        if self.is_accelerator or not elements or not (profile := self._profile(piece, FLOAT32)):
            return ZERO
        fresh, reused = (profile.time(scope, piece.shape) for scope in ("request", "resident"))
        return times(max(0.0, 1 - reused.seconds / fresh.seconds), fresh) if fresh and reused else ZERO

    def _from_memory(self, elements: int) -> Estimate:
        """Return the time to read this many elements from memory.

        A microbenchmark finds its weights in the cache, but a model that outgrows the cache does not.
        """
        uncached = CACHE_MULTIPLE * self.cache_bytes // self.dtype.itemsize
        with contextlib.suppress(NoUsableRows):
            return times(elements / uncached, self._piece_time(streaming(uncached)))
        return ZERO

    def cost(self, call: TracedOperation, all_weights: int) -> Estimate:
        """Return the time of one operation, in a model whose weights have `all_weights` elements in all."""
        self._exclusion_reason = ""
        work = total(*map(self._piece_time, call.pieces))
        if call.weights and all_weights * self.dtype.itemsize > self.cache_bytes:
            # An accelerator computes while it waits for memory, but a CPU does one after the other.
            both = work, self._from_memory(call.weights)
            work = max(both, key=lambda each: each.seconds) if self.is_accelerator else total(*both)
        if call.staged and not self.is_accelerator:
            work = total(work, self._piece_time(streaming(2 * call.staged)))
        return total(work, self._allocation(call.allocated))

    def final_wait(self) -> Estimate:
        """Return the time of the single wait that follows all the operations queued on an accelerator."""
        for name in ("launch", *STREAMS, "gemm"):
            shape: Shape = (1, 1, 1) if name == "gemm" else (1,)
            profile = self._profile(WorkloadCall(name, shape), FLOAT32) if self.is_accelerator else None
            if profile and profile.marginal_time(shape) and (whole := profile.resident_time(shape)):
                return whole
        return ZERO
