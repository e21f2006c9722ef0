"""Transfers copy to, from and within a device. On a CPU they copy into and out of the library's array."""

from dataclasses import replace

from breakeven.backends.base import Backend
from breakeven.core.arrays import Operation
from breakeven.core.cases import Case
from breakeven.workloads import ANY_LIBRARY, ArrayWorkload, Memory

from . import sweeps
from .elementwise import COPY, elementwise


def _transfer(name: str, source: Memory, destination: Memory) -> ArrayWorkload:
    copy = elementwise(
        f"transfer.{name}",
        COPY.reference,
        is_copy=True,
        source=source,
        destination=destination,
        scopes=("kernel", "resident"),
    )
    return replace(copy, sweep=sweeps.transfers)


H2D = _transfer("h2d", Memory.HOST, Memory.DEVICE)
D2H = _transfer("d2h", Memory.DEVICE, Memory.HOST)
D2D = _transfer("d2d", Memory.DEVICE, Memory.DEVICE)
H2D_PINNED = _transfer("h2d_pinned", Memory.PINNED, Memory.DEVICE)
D2H_PINNED = _transfer("d2h_pinned", Memory.DEVICE, Memory.PINNED)
WORKLOADS = (H2D, D2H, D2D, H2D_PINNED, D2H_PINNED)

D2D.implementations.update(COPY.implementations)
# numpy's and numba's arrays are host arrays, so each of their transfers is their plain copy.
for library in ("numpy", "numba"):
    for pageable in (H2D, D2H):
        pageable.implement(library)(COPY.implementations[library, "default"])


def _is_plain(backend: Backend) -> bool:
    """Return whether a pageable transfer is the very call that a request makes. jax's copies always are.

    Placement charges these times wherever data moves, and fresh pages can cost more than the link does.
    """
    return backend.target.is_accelerator and not backend.immutable


@H2D.implement(ANY_LIBRARY)
def _upload(backend: Backend, case: Case) -> Operation:
    return (lambda host, out: backend.upload(host)) if _is_plain(backend) else backend.copy_in


@D2H.implement(ANY_LIBRARY)
def _download(backend: Backend, case: Case) -> Operation:
    return (lambda array, out: backend.download(array)) if _is_plain(backend) else backend.copy_out


H2D_PINNED.implement(ANY_LIBRARY)(lambda backend, case: backend.copy_in)
D2H_PINNED.implement(ANY_LIBRARY)(lambda backend, case: backend.copy_out_pinned)
