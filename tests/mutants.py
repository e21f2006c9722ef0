"""Shows that the tests bite: each of these faults, put into a copy of the product, must fail one."""

import subprocess
import sys

from staging import CHECKOUT, staged

CUDA, TORCH, CUPY = (f"backends/{name}.py" for name in ("cuda", "torch_backend", "cupy_backend"))
JAX, LOOP = "backends/jax_backend.py", "backends/jax_clock.py"
WORK, SCOPES, WORKPLACE = (f"measure/{name}.py" for name in ("work", "scopes", "workplace"))
PIPELINE = "kernels/pipeline.py"
RANK, OWN = "measure/rank.py", "measure/own_work.py"

ON_TORCH = "tests/backends/test_simulated_device.py -k torch"
ON_CUPY = "tests/backends/test_simulated_device.py tests/backends/test_contract.py -k cupy"
ON_JAX = "tests/backends/test_jax.py"
JAX_WAITS = "tests/backends/test_contract.py -k ends_20_ms"
OVERLAP = "tests/backends/test_contract.py -k whole"
RANKS = "tests/measure/distributed/test_collectives.py -k slowest"
OWN_CODE = "tests/backends/test_contract.py -k every_scope"
ON_HOST = "tests/measure/worker/test_sampling.py tests/workloads/test_accuracy.py"

# name: the file, a text that stands in it once, what replaces it, and the tests that should notice
MUTANTS = {
    "no wait on CUDA": (CUDA, "self.stream.synchronize()\n        return", "return", ON_CUPY),
    "no wait before reading the events": (CUDA, "backend.wait(result)", "pass", ON_TORCH),
    "no wait in resident": (SCOPES, "lambda: wait(launch())", "lambda: launch()", ON_CUPY),
    "no wait for the inputs": (WORK, "self.backend.wait(self.place(host))", "self.place(host)", ON_CUPY),
    "no wait for a pinned download": (
        WORK,
        "np.asarray(backend.wait(result))",
        "np.asarray(result)",
        ON_CUPY,
    ),
    "no wait for the poison": ("backends/base.py", "return self.wait(array)", "return array", ON_CUPY),
    "no wait in jax": (JAX, "return result.block_until_ready()", "return result", JAX_WAITS),
    "no wait for jax's upload": (JAX, "self.upload(host).block_until_ready()", "self.upload(host)", ON_JAX),
    "no wait for jax's pinning": (
        JAX,
        "self.pinned_memory).block_until_ready()",
        "self.pinned_memory)",
        ON_JAX,
    ),
    "no wait for jax's loop": (LOOP, "jax.block_until_ready(program(", "(program(", ON_JAX),
    "a rank's own time, not the slowest": (RANK, "return group.slowest(seconds)", "return seconds", RANKS),
    "weights uploaded with each request": (OWN, "for at in findings.resident}", "for at in ()}", OWN_CODE),
    "cuDNN left on TF32": (TORCH, "(matmul, cudnn.conv, cudnn.rnn)", "(matmul,)", OWN_CODE),
    "no wrap-around": (
        "measure/energy.py",
        "gain += self.counter.wraps_at",
        "gain = 0",
        "tests/measure/worker/test_energy.py",
    ),
    "torch event on another stream": (TORCH, "record(self.stream)", "record(torch.cuda.Stream())", ON_TORCH),
    "cupy event on another stream": (CUPY, "record(self.stream)", "record(cupy.cuda.Stream(True))", ON_CUPY),
    "torch waits on device 0": (TORCH, "current_stream(self.device)", "current_stream(0)", ON_TORCH),
    "torch blocks device 0": (TORCH, "torch.cuda.set_device(self.device)", "pass", ON_TORCH),
    "cupy runs on device 0": (CUPY, "Device(target.index)", "Device(0)", ON_CUPY),
    "jax runs on device 0": (JAX, "kind)[self.target.index]", "kind)[0]", ON_JAX),
    "launches are in kernel": (CUDA, "blocked = self.cycles <= MOST_CYCLES", "blocked = False", ON_CUPY),
    "torch leaves TF32 on": (TORCH, 'if dtype == TF32 else "ieee"', "", ON_TORCH),
    "cupy leaves TF32 on": ("targets.py", 'tf32_switch="CUPY_TF32",', "", ON_CUPY),
    "jax chooses the precision": (JAX, '"highest" if', "None if", ON_JAX),
    "jax drops float64": (JAX, "dtype == FLOAT64", "False", ON_JAX),
    "request has no download": (
        SCOPES,
        "Timing(*collect(host_sampler(call, seconds), seconds, budget))",
        "Timing(collect(host_sampler(lambda: work.backend.wait(work.launches("
        "list(map(work.place, work.hosts)), work.output())())), seconds, budget)[0], call())",
        ON_CUPY,
    ),
    "a cached host copy is timed": (JAX, "caches_downloads = True", "caches_downloads = False", ON_JAX),
    "jax's loop can be hoisted": (LOOP, "feedback.astype(array.dtype)", "array[corner]", ON_JAX),
    "jax's output is not reused": (JAX, "donate_argnums=inputs, ", "", ON_JAX),
    "pageable memory passes for pinned": (TORCH, "pin_memory=True", "pin_memory=False", ON_TORCH),
    "the pool is kept": (CUPY, "cupy.get_default_memory_pool().free_all_blocks()", "pass", ON_CUPY),
    "cold finds a full cache": (WORKPLACE, 'cold=first.scope == "cold"', "cold=False", ON_CUPY),
    "a step overtakes its upload": (PIPELINE, "backend.stream.wait_event(done)", "pass", OVERLAP),
    "a download overtakes its step": (PIPELINE, ", after=backend.record()", "", OVERLAP),
    "no warm-up": ("measure/sampling.py", "now >= SETTLED * before", "True", ON_HOST),
    "the output is not poisoned": (
        SCOPES,
        "inputs, work.poisoned(out), seconds",
        "inputs, out, seconds",
        ON_HOST,
    ),
}


def first_failure(file, old, new, tests):
    with staged() as (package, environment):
        source = (package / file).read_text()
        if source.count(old) != 1:
            sys.exit(f"{file} has {old!r} {source.count(old)} times: update the mutant")
        (package / file).write_text(source.replace(old, new))
        compile(source.replace(old, new), file, "exec")  # a syntax error would kill it for no merit
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "-p", "no:cacheprovider", *tests.split()]
        done = subprocess.run(
            command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, check=False
        )
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))]
    return failed[0].partition("::")[2] if failed else None


def main(words):
    chosen = {name: mutant for name, mutant in MUTANTS.items() if " ".join(words) in name}
    for tests in {mutant[-1] for mutant in chosen.values()}:
        if failure := first_failure("__main__.py", "import main", "import main", tests):
            sys.exit(f"{failure} fails without any mutant")
    survivors = 0
    for name, mutant in chosen.items():
        failure = first_failure(*mutant)
        survivors += not failure
        print(f"{name}: {f'killed by {failure}' if failure else 'SURVIVED'}", flush=True)
    print(f"{len(chosen) - survivors} of {len(chosen)} mutants killed")
    return 1 if survivors or not chosen else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
