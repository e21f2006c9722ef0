import itertools
import random

import pytest
from helpers import typed
from staging import CHECKOUT

import breakeven as be
from breakeven.core.errors import BadInput
from breakeven.placement import planner
from breakeven.placement.planner import Move

EXAMPLE = CHECKOUT / "examples/placement"
SERVER = be.Machine(EXAMPLE / "hypothetical-gpu.csv")
TARGETS = ["numpy:cpu", "torch:cpu", "torch:cuda:0", "cupy:cuda:0", "torch:cuda:1"]
WIDTHS = (2, 3, 5)
GELU = '[[step]]\nworkload = "elementwise.gelu"\nshape = "1048576"\n'


def test_the_example_is_neither_all_on_one_target_nor_each_step_where_it_is_fastest():
    plan = SERVER.place(EXAMPLE / "plan.toml")
    assert [step.target for step in plan.steps] == [*["torch:cuda:0"] * 3, "torch:cpu"]
    assert [step.transfer_s for step in plan.steps] == [0.001, 0, 0, 0.001]
    assert (plan.seconds, plan.basis, plan.exact) == (pytest.approx(0.0036), "estimated", True)
    assert plan.candidates == pytest.approx({"torch:cuda:0": 0.004, "torch:cpu": 0.009})


def test_moving_at_every_step():
    plan = SERVER.place(EXAMPLE / "plan.toml", move_every_step=True)
    assert plan.seconds == pytest.approx(0.0052)
    with pytest.raises(ValueError, match="must start and end on cpu"):
        SERVER.place(EXAMPLE / "plan.toml", move_every_step=True, data_on="cuda:0")


def test_a_lone_step_with_unknown_transfers_is_charged_its_request():
    rows = be.load(EXAMPLE / "hypothetical-gpu.csv").query("workload == 'gemm'")
    step = be.Step("gemm", "256x256x256", "bfloat16", repeat=10)
    plan = be.Machine(rows).place([step])
    assert plan.seconds == pytest.approx(0.005) and "whole request" in plan.notes[0]
    with pytest.raises(ValueError, match="breakeven run transfer"):
        be.Machine(rows).place([step, step])


class World:
    """A random machine, and the cost of any assignment by the rules alone."""

    def __init__(self, seed):
        self.random = generator = random.Random(seed)
        self.work = {key: generator.uniform(1, 9) for key in itertools.product(TARGETS, WIDTHS, WIDTHS)}
        links = itertools.product(("h2d", "d2h"), TARGETS[2:], WIDTHS)
        self.link = {key: generator.uniform(0.1, 4) for key in links}
        self.room = {device: generator.choice([150, 250, 10**6]) for device in ("cuda:0", "cuda:1")}
        lines = [
            f"gemm 1x{k}x{n} {on} resident {seconds} device_memory_bytes={self.room.get(device(on), 10**6)}"
            for (on, k, n), seconds in self.work.items()
        ]
        lines += [
            f"transfer.{way} {n} {on} resident {seconds}" for (way, on, n), seconds in self.link.items()
        ]
        self.machine = be.Machine(typed("\n".join(lines)))

    def hop(self, source, destination, width):
        if source == destination:
            return 0
        return self.link.get(("d2h", source, width), 0) + self.link.get(("h2d", destination, width), 0)

    def cost(self, widths, repeats, targets, start, end):
        steps = list(zip(targets, widths, widths[1:], strict=False))
        for name, room in self.room.items():
            own = [(k, n) for on, k, n in steps if device(on) == name]
            if 4 * (sum(k * n for k, n in own) + max((k + n for k, n in own), default=0)) > room:
                return float("inf")
        hops = map(self.hop, [start, *targets], [*targets, end], widths)
        return sum(hops) + sum(repeat * self.work[step] for step, repeat in zip(steps, repeats, strict=True))


def device(target):
    return target.partition(":")[2]


@pytest.mark.parametrize("seed", range(60))
def test_the_plan_is_as_good_as_brute_force(seed):
    world = World(seed)
    count = world.random.randint(1, 5)
    widths, repeats = world.random.choices(WIDTHS, k=count + 1), world.random.choices([1, 1, 3], k=count)
    start, end = world.random.choices(["cpu", "cpu", *TARGETS[2:]], k=2)
    steps = [be.Step("gemm", (1, *widths[n : n + 2]), repeat=repeats[n]) for n in range(count)]
    plan = world.machine.place(steps, data_on=start, result_on=end)
    least = min(
        world.cost(widths, repeats, each, start, end) for each in itertools.product(TARGETS, repeat=count)
    )
    assert plan.exact and plan.seconds == pytest.approx(least)
    assert world.cost(widths, repeats, [step.target for step in plan.steps], start, end) == pytest.approx(
        least
    )
    assert plan.result_transfer_s + sum(x.seconds + x.transfer_s for x in plan.steps) == pytest.approx(least)


def offload(weights, room):
    stages = [[Move("cpu", 0, 0, 0)]]
    stages += [[Move("cpu", 1 + size, 0, 0), Move("gpu", 1, 0, 0, "gpu", size)] for size in weights]
    path = planner.cheapest(stages, {"gpu": room})
    return path, sum(size for size, choice in zip(weights, path.choices[1:], strict=True) if choice)


def test_equal_layers_that_overflow_a_device_are_still_placed_exactly():
    path, used = offload([10] * 200, room=405)
    assert (path.is_exact, used) == (True, 400)


def test_too_many_ways_to_fill_a_device_give_a_plan_that_fits_and_says_so():
    path, used = offload(random.Random(0).sample(range(10**6, 10**7), 300), room=10**8)
    assert not path.is_exact and 0.98e8 <= used <= 1e8


def test_weights_that_fit_nowhere_are_refused():
    machine = be.Machine(typed("gemm 1x10x10 numpy:cpu resident 1 device_memory_bytes=1000"))
    with pytest.raises(ValueError, match="do not fit"):
        machine.place([be.Step("gemm", "1x10x10")] * 3)


def test_the_work_grows_linearly_with_the_steps(monkeypatch):
    world, labels, label = World(1), [], planner._Label
    world.machine._index.memory_bytes.clear()
    monkeypatch.setattr(planner, "_Label", lambda *fields: labels.append(1) or label(*fields))
    world.machine.place([be.Step("gemm", "1x2x2")] * 1000)
    assert len(labels) <= 2 * len(TARGETS) * 1010


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('data_no = "cpu"\n' + GELU, "unknown key 'data_no': did you mean 'data_on'"),
        (GELU + GELU + 'dtpye = "fp32"', "step 2: unknown key 'dtpye': did you mean 'dtype'"),
        (GELU + '[[step]]\nworkload = "gemm"', "step 2: shape is missing"),
        (GELU + GELU.replace("1048576", "1024"), "step 2 .* has 1024 elements, and step 1 gives 1048576"),
        (GELU + 'result_on = "cpu"', "step 1: result_on is a setting of the whole plan"),
        (GELU + "repeat = 1.5", "step 1: repeat must be a whole number"),
        (GELU + "repeat = true", "step 1: repeat must be a whole number"),
        (GELU.replace("[[step]]", "[step]"), "double brackets"),
        (GELU.replace('"', "“"), "not valid TOML.*line 2.*straight quotes"),
        ('move_every_step = "no"\n' + GELU, "must be true or false"),
        ("data_on = 3\n" + GELU, "data_on must be a device"),
        ("", "no steps"),
    ],
)
def test_a_wrong_plan_is_refused_with_the_file_the_step_and_the_cause(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ValueError, match=f"mine.toml.*{message}"):
        SERVER.place(tmp_path / "mine.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("shape", ['"1024×1024"', "[1024, 1024]"])
def test_a_plan_may_be_typed_on_windows(tmp_path, encoding, shape):
    text = f'[[step]]\r\nworkload = "Reduction.Softmax"\r\nshape = {shape}\r\ndtype = "FP32"\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    assert SERVER.place(tmp_path / "mine.toml").seconds == 0.0005


@pytest.mark.parametrize("seed", range(5))
def test_a_mangled_plan_is_placed_or_refused_and_nothing_else(tmp_path, seed):
    generator, outcomes = random.Random(seed), set()
    for _ in range(100):
        text = list((EXAMPLE / "plan.toml").read_text())
        text[generator.randrange(len(text))] = generator.choice(["", " ", "0", "#", "\n", "[", '"', "x", "."])
        (tmp_path / "mine.toml").write_text("".join(text))
        try:
            outcomes.add(SERVER.place(tmp_path / "mine.toml").seconds > 0)
        except BadInput:
            outcomes.add(False)
    assert outcomes == {True, False}
