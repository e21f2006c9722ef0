"""Which back ends must run each implementation of each workload. The contract tests hold them to this."""

TENSORS = "numpy torch cupy jax"
EVERY = f"{TENSORS} numba"
ROW_WISE = {"default": EVERY, "unfused": TENSORS, "compiled": "torch jax", "handwritten": "numba cupy torch"}
PINNED = {"default": "torch:cuda cupy jax:cuda jax:tpu"}

# workload -> impl -> libraries, or single back ends
SUPPORT = {
    "gemm": {"default": TENSORS, "naive": "cupy", "tiled": "cupy"},
    "batched.gemm": {"default": EVERY},
    "elementwise.copy": {"default": EVERY},
    "elementwise.add": {"default": EVERY},
    "elementwise.triad": {"default": EVERY, "handwritten": "cupy"},
    "elementwise.gelu": {"default": EVERY, "compiled": "torch"},
    "reduction.sum": {"default": EVERY, "handwritten": "cupy"},
    "reduction.dot": {"default": EVERY},
    "reduction.softmax": ROW_WISE,
    "reduction.layernorm": ROW_WISE,
    **{f"transfer.{name}": {"default": EVERY} for name in ("h2d", "d2h", "d2d")},
    "transfer.h2d_pinned": PINNED,
    "transfer.d2h_pinned": PINNED,
    "launch": {"default": EVERY},
    "peak.fma": {"default": "cupy numba jax:cpu jax:tpu"},
    "peak.read": {"default": "cupy numba", "l2": "cupy"},
    "sparse": {"default": TENSORS, "compressed": "torch:cuda"},
    "chain": {
        "default": EVERY,
        "unfused": TENSORS,
        "compiled": "torch cupy jax",
        "handwritten": "numba cupy",
    },
    "attention": {"default": TENSORS, "unfused": TENSORS, "fused": "torch jax:cuda jax:tpu"},
    **{f"gather.{name}": {"default": EVERY} for name in ("strided", "random")},
    **{f"branch.{name}": {"default": EVERY} for name in ("uniform", "warp", "random")},
    "chase": {"default": "cupy numba jax:tpu"},
    "sequence": {"default": TENSORS, "graph": "torch:cuda cupy", "compiled": "torch jax numba"},
    "pipeline.whole": {
        "default": TENSORS,
        "prefetch": TENSORS,
        "pinned": "torch:cuda cupy",
        "overlap": "torch:cuda cupy",
    },
    "pipeline.preprocess": {"default": TENSORS},
    "pipeline.step": {"default": TENSORS},
    **{
        f"readback.{name}": {"default": TENSORS, "download": "torch cupy jax"}
        for name in ("sum", "argmax", "topk")
    },
}
# These are implemented, but the library or an older device may refuse every case.
MAY_BE_REFUSED = {
    ("batched.gemm", "default", "numba"),
    ("sparse", "compressed", "torch"),
    ("attention", "fused", "jax"),
}


def expected_impls(workload, target):
    impls = SUPPORT[workload].items()
    return {impl for impl, names in impls if {target.library, target.backend} & set(names.split())}
