"""A training step: measured whole, and traced for its operations and its memory."""

import copy

import pytest
import torch
from helpers import measure, own_job
from torch import nn

import breakeven as be
from breakeven import workloads
from breakeven.subjects import trace

WIDTH, DEPTH = 256, 4
WEIGHT_BYTES = 4 * DEPTH * WIDTH**2


def stack(batch, **more):
    layers = (each for _ in range(DEPTH) for each in (nn.Linear(WIDTH, WIDTH, bias=False), nn.GELU()))
    return be.model(nn.Sequential(*layers), {batch: torch.randn(batch, WIDTH)}, **more)


def traced(model):
    return trace(model, model.examples).forwards[0]


def product_flops(forward):
    pieces = [(piece, count) for call, count in forward.calls.items() for piece in call.pieces]
    return sum(
        count * workloads.counted()["gemm"].flops(x.shape) for x, count in pieces if x.workload == "gemm"
    )


@pytest.mark.parametrize("optimizer", [None, "adamw"])
def test_a_step_is_measured_and_checked_and_the_module_stays_as_it_was(optimizer):
    module = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    before = copy.deepcopy(module.state_dict())
    model = be.model(module, {16: torch.randn(16, 8)}, train=True, optimizer=optimizer)
    outcome = measure(own_job(model, "torch:cpu"))
    assert outcome.status == "ok" and 0 < outcome.error < 1e-5
    assert all(torch.equal(x, before[name]) for name, x in module.state_dict().items())
    assert module[2].p == 0.5 and module[0].weight.grad is None


def test_the_backward_pass_has_two_products_per_layer_but_the_first():
    one_layer = 2 * 8 * WIDTH**2
    assert product_flops(traced(stack(8))) == DEPTH * one_layer
    assert product_flops(traced(stack(8, train=True))) == (3 * DEPTH - 1) * one_layer


def test_the_memory_has_gradients_and_the_optimizer_s_state():
    options = [{}, {"train": True}, {"train": True, "optimizer": "adamw"}]
    copies = [traced(stack(1, **each)).peak_bytes / WEIGHT_BYTES for each in options]
    assert copies[:2] == pytest.approx([1, 2], abs=0.05) and 4 <= copies[2] < 5


def test_training_keeps_every_activation_and_inference_only_the_live_ones():
    activation = 4 * 8192 * WIDTH
    assert (traced(stack(8192)).peak_bytes - WEIGHT_BYTES) / activation == pytest.approx(3)
    assert (traced(stack(8192, train=True)).peak_bytes - WEIGHT_BYTES) / activation > 2 * DEPTH


def test_a_step_is_placed_at_about_three_forward_passes():
    machine = be.Machine(hardware="l4")
    forward, step = (
        machine.place(stack(65536, train=x)).batches[0].resident["torch:l4"] for x in (False, True)
    )
    assert (
        2.3 < step / forward < 4.5
    )  # three times the products, with the loss and the activations' gradients


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"optimizer": "adamw"}, "needs train=True"),
        ({"train": True, "optimizer": "adamm"}, "unknown optimizer 'adamm'"),
        ({"train": "yes"}, "True or False"),
    ],
)
def test_bad_input_names_its_cause(given, message):
    with pytest.raises(ValueError, match=message):
        stack(1, **given)
