"""A model's variants, and the kinds of model that people already have."""

import pickle
import tempfile

import pytest
import torch
from helpers import measure, own_job, row, summary
from torch import nn

import breakeven as be
from breakeven.core.errors import UserCodeError
from breakeven.results.frames import to_frame
from breakeven.results.reader import Sheet
from breakeven.workloads.store import ArrayStore

pytestmark = pytest.mark.filterwarnings("ignore")


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


def declared(module, **more):
    return be.model(
        module, {2: torch.randn(2, 16, generator=torch.Generator().manual_seed(0))}, name="net", **more
    )


def on_cpu(model, **how):
    return measure(own_job(model, "torch:cpu", **how))


def test_variants_race_beside_the_eager_model(shell):
    pytest.importorskip("onnxruntime")
    (shell.folder / "net.py").write_text(
        "import torch, breakeven as be\nbe.model(torch.nn.Linear(16, 4), {2: torch.randn(2, 16)}, name='net')"
    )
    done = shell.breakeven(
        "run net.py --impl compiled,onnx,int8 --on torch:cpu --dtype fp32 --scope request --passes 1",
        "--out=net.csv",
    )
    rows = be.load(shell.folder / "net.csv").set_index("impl")
    assert done.returncode == 0 and "not tried" not in done.stdout, done.stdout + done.stderr
    assert rows.status.to_dict() == dict.fromkeys(["default", "compiled", "onnx", "int8"], "ok")
    assert (
        rows.error["onnx"] < rows.error_limit["onnx"] == 1e-4 < rows.error["int8"] < rows.error_limit["int8"]
    )
    assert "ONNX Runtime" in rows.note["onnx"] and "partial" in rows.note["default"]


def test_int8_has_a_limit_of_its_own_and_says_what_it_cannot_take():
    assert on_cpu(declared(net(), error_limit={"int8": 1e-4}), impl="int8").status == "inaccurate"
    assert on_cpu(declared(nn.LayerNorm(16)), impl="int8").status == "unsupported"
    assert (
        on_cpu(declared(nn.TransformerEncoderLayer(16, 2, 8, batch_first=True)), impl="int8").status == "ok"
    )
    assert "only on a CPU" in own_job(declared(net()), "torch:cuda:0", impl="int8").skip_reason


@pytest.mark.parametrize(
    ("make", "flops"),
    [
        (lambda: torch.jit.script(net()), 2560),
        (lambda: torch.jit.trace(net(), torch.ones(2, 16)), 2560),
        (lambda: nn.Sequential(torch.jit.script(net()), nn.Tanh()), 2560),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(16, 32)), 2048),
        (lambda: torch.ao.quantization.quantize_dynamic(net(), {nn.Linear}), 2560),
    ],
)
def test_scripted_parametrized_and_quantized_models_are_sent_run_and_counted(make, flops):
    job = own_job(pickle.loads(pickle.dumps(declared(make()).packed())), "torch:cpu")
    outcome = measure(job)
    assert outcome.status == "ok" and outcome.error > 0, outcome.notes
    with tempfile.TemporaryFile() as file:
        assert job.runnable.count_flops(ArrayStore(file.fileno()), job.case).flops == flops


def test_a_quantized_model_without_a_float64_form_says_so():
    with pytest.raises(UserCodeError, match="int8 modules have no float64 form"):
        on_cpu(declared(torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.GRU(16, 4)))))


def test_inputs_on_the_meta_device_are_traced_but_not_run():
    with torch.device("meta"):
        model = be.model(nn.Linear(8, 8), {1: torch.empty(1, 8)})
    assert be.Machine(hardware="t4").place(model).batches[0].best == "torch:t4"
    with pytest.raises(ValueError, match="inputs on the meta device"):
        be.model(nn.Linear(8, 8), {1: torch.empty(1, 8, device="meta")}).packed()


def test_a_verdict_names_the_variants_that_were_not_tried():
    columns = {"workload": "net", "shape": "2", "inputs": "2x16 [676]", "bytes": 3000, "bytes_out": 32}
    rows = [row(target, role="baseline", **columns) for target in ("torch:cpu", "torch:cuda:0")]
    rows.append(row("torch:cpu", impl="onnx", **columns))
    machine = be.Machine(to_frame(Sheet(rows, {})))
    for said in (
        summary(rows, declared(net())),
        *(" ".join(machine.place("net", shape=x).notes) for x in (2, None)),
    ):
        assert "--impl compiled,int8." in " ".join(said.split())
