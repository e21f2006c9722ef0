"""What each operation of a traced model costs on one target, by whatever rows there are."""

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
from breakeven.user.trace import Call, WorkloadCall, streaming, unfused_attention

PRODUCTS = ("gemm", "batched.gemm", "attention")
STREAMS = (
    *("elementwise.add", "elementwise.triad", "elementwise.copy"),
    *("reduction.dot", "reduction.sum", "elementwise.gelu"),
)
ROW = 1024


class NoUsableRows(Exception):
    """The target has no valid rows that could stand for this."""


def _moved(piece: WorkloadCall) -> int:
    return workloads.counted()[piece.workload].elements_moved(piece.shape)


class OpCostModel:
    def __init__(self, index: ResultIndex, target: str, dtype: DType) -> None:
        self.index, self.target, self.dtype = index, target, dtype
        self.location = index.locations[target]
        self.is_accelerator = self.location.device != "cpu"
        self.cache_bytes = max(cache_bytes(row) for row in index.rows if row.target == target)
        self.stand_ins: dict[str, str] = {}  # a workload without rows -> what was charged for it
        self.waits_each_time = False
        self._exclusion_reason = ""

    def _profile(self, piece: WorkloadCall, dtype: DType) -> Profile | None:
        """A model runs the library's own kernel, on all its threads."""
        workload = self.index.known.get(piece.workload)
        if not workload or workload.unpredictable_reason(piece.shape):
            return None
        ours = [x for x in self.index.profiles(workload.name) if (x.target, x.dtype) == (self.target, dtype)]
        for profile in sorted(ours, key=lambda each: (each.impl != "default", bool(each.params))):
            if not (exclusion_reason := profile.exclusion_reason(piece.shape)):
                return profile
            self._exclusion_reason = f"{piece.workload} {exclusion_reason}"
        return None

    def _measured(self, piece: WorkloadCall, dtype: DType) -> Estimate | None:
        if not (profile := self._profile(piece, dtype)):
            return None
        if self.is_accelerator and (queued := profile.marginal_time(piece.shape)):
            return queued
        self.waits_each_time |= self.is_accelerator
        request = (
            None
            if (resident_time := profile.resident_time(piece.shape))
            else profile.time("request", piece.shape)
        )
        return resident_time or (request and at_most(request))

    def _alike(self, piece: WorkloadCall) -> Iterator[tuple[WorkloadCall, DType]]:
        """Whatever moves as many bytes, the likest first."""
        for dtype in dict.fromkeys([FLOAT32 if self.dtype == TF32 else self.dtype, FLOAT32]):
            moved = _moved(piece) * self.dtype.itemsize / dtype.itemsize
            if dtype.itemsize == self.dtype.itemsize:
                yield piece, dtype
            for name in STREAMS:
                arrays = _moved(WorkloadCall(name, (ROW,))) / ROW
                yield WorkloadCall(name, (math.ceil(moved / arrays),)), dtype
        yield WorkloadCall("gemm", (math.ceil(_moved(piece) / ROW), ROW, 1)), self.dtype

    def _of_product(self, piece: WorkloadCall) -> Estimate:
        if known := self._measured(piece, self.dtype):
            return known
        if piece.workload == "attention":
            heads, tokens, width = piece.shape
            self.stand_ins["attention"] = "two products and a softmax"
            return total(*map(self._of_piece, unfused_attention(heads, tokens, tokens, width, width)))
        if piece.workload == "batched.gemm":
            batch, m, k, n = piece.shape
            self.stand_ins["batched.gemm"] = "one tall gemm"
            reading = self._of_piece(streaming(batch * (m * k + k * n + m * n)))
            return max(
                self._of_product(WorkloadCall("gemm", (batch * m, k, n))), reading, key=lambda x: x.seconds
            )
        raise self._lack()

    def _lack(self) -> NoUsableRows:
        others = {each.dtype.name for each in self.index.profiles("gemm") if each.target == self.target}
        but = f", only {', '.join(sorted(others))}: see --dtype" * bool(others)
        return NoUsableRows(self._exclusion_reason or f"it has no {self.dtype} gemm rows{but}")

    def _of_piece(self, piece: WorkloadCall) -> Estimate:
        if piece.workload in PRODUCTS:
            return self._of_product(piece)
        for other, dtype in self._alike(piece):
            if known := self._measured(other, dtype):
                if other != piece:
                    self.stand_ins[piece.workload] = f"{dtype} {other.workload} of as many bytes"
                return known
        raise self._lack()

    def _allocation(self, elements: int) -> Estimate:
        """A host's fresh memory costs page faults. An accelerator's comes from a pool."""
        piece = WorkloadCall(STREAMS[0], (math.ceil(elements * self.dtype.itemsize / FLOAT32.itemsize),))
        if self.is_accelerator or not elements or not (profile := self._profile(piece, FLOAT32)):
            return ZERO
        fresh, reused = (profile.time(scope, piece.shape) for scope in ("request", "resident"))
        return times(max(0.0, 1 - reused.seconds / fresh.seconds), fresh) if fresh and reused else ZERO

    def _from_memory(self, elements: int) -> Estimate:
        """A microbenchmark finds its weights in the cache. A model that outgrows the cache does not."""
        far = CACHE_MULTIPLE * self.cache_bytes // self.dtype.itemsize
        with contextlib.suppress(NoUsableRows):
            return times(elements / far, self._of_piece(streaming(far)))
        return ZERO

    def cost(self, call: Call, all_weights: int) -> Estimate:
        self._exclusion_reason = ""
        work = total(*map(self._of_piece, call.pieces))
        if call.weights and all_weights * self.dtype.itemsize > self.cache_bytes:
            # An accelerator computes while it waits for memory. A CPU does one, then the other.
            both = work, self._from_memory(call.weights)
            work = max(both, key=lambda each: each.seconds) if self.is_accelerator else total(*both)
        if call.staged and not self.is_accelerator:
            work = total(work, self._of_piece(streaming(2 * call.staged)))
        return total(work, self._allocation(call.allocated))

    def final_wait(self) -> Estimate:
        """Queued operations are waited for once."""
        for name in ("launch", *STREAMS, "gemm"):
            shape: Shape = (1, 1, 1) if name == "gemm" else (1,)
            profile = self._profile(WorkloadCall(name, shape), FLOAT32) if self.is_accelerator else None
            if profile and profile.marginal_time(shape) and (whole := profile.resident_time(shape)):
                return whole
        return ZERO
