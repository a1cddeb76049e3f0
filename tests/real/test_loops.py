"""A seeded slice of the generated loops, and proof that the generator can find harm."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from tests.real.support import on
from tools.loops import sources
from tools.loops.__main__ import main
from tools.loops.bench import bench
from tools.loops.generate import generate
from tools.loops.jobs import SIMPLEST
from tools.loops.loop import Loop
from tools.loops.plan import Target
from tools.loops.registry import KINDS, Operation
from tools.loops.search import search
from tools.stacks.environment import ROOT

SLICE = [
    (Target.of("deepspeed", "0.18.4"), 40),
    (Target.of("deepspeed", "0.19.5"), 40),
    (Target.of("accelerate", "trainer-4+accelerate==1.9.0+deepspeed==0.16.0"), 18),
    (Target.of("trainer", "0.15.4"), 12),
]
HEALTHY = Target.of("deepspeed", "0.16.0")  # on one rank without ZeRO, it is plain PyTorch
SOUND_ONLY_WITH = {
    "discard-and-go-on": {"optimizer": "sgd"},
    "overflow": {"precision": "fp16"},
    "reduce-by-hand": {"loop": "manual"},  # else the engine does not divide the loss
    "load": {"stage": 1},  # else it cannot load only the weights into a live engine
}


@pytest.mark.parametrize(
    "target, count",
    [on(target.environment, target, count, id=str(target)) for target, count in SLICE],
)
def test_generated_loops_meet_no_violation(target, count, tmp_path):
    written = tmp_path / "figures.json"
    options = f"--framework={target.framework} --count={count} --figures={written}"
    assert main([str(target.environment), *options.split()]) == 0
    figures = json.loads(written.read_text())
    assert figures["loops"] == count
    assert figures["findings"]["unchanged"] >= count / 4, "too few loops could have shown harm"
    assert figures["findings"]["cured"]


@pytest.fixture(scope="module")
def harmed(tmp_path_factory):
    """A bench whose trainfix has one more patch."""
    src = tmp_path_factory.mktemp("harmed")
    shutil.copytree(ROOT / "src/trainfix", src / "trainfix")
    shutil.copy(Path(__file__).with_name("harmful_patch.py"), src / "trainfix/patches/deepspeed")
    with sources.snapshot(str(src)) as source, bench(
        HEALTHY.environment, "deepspeed", source
    ) as it:
        yield it


@pytest.mark.old_stack
def test_the_generator_finds_harm_and_shrinks_it(harmed):
    drawn = (generate(str(seed), "deepspeed", harmed.release) for seed in itertools.count())
    small = (
        loop
        for loop in drawn
        if (loop.job.ranks, loop.job.stage, loop.job.clipping) == (1, 0, False)
    )
    found = []
    loops = itertools.takewhile(lambda _: not found, itertools.islice(small, 100))
    search(harmed, loops, listed=["spoilt"], found=found.append)
    (group,) = found
    assert str(group.loop) in (
        ": step load",
        ": batch save load(into=live)",
    )  # by the engine loaded


@pytest.mark.old_stack
@pytest.mark.parametrize(
    "spelled, finding",
    [
        (": step", "unchanged"),
        (": evaluate", "false-claim"),
        (": evaluate step", "false-claim"),  # although these ranks have logged it before
        (": evaluate apply", "unchanged"),
        (": apply evaluate", "false-claim"),
        ("clipping=yes : step", "other-bits"),
        ("stage=1 ranks=3 : step", "new-hang"),
    ],
)
def test_each_kind_of_harm_is_named(harmed, spelled, finding):
    assert harmed.try_loop(Loop.parse(spelled)).finding == finding


@pytest.mark.old_stack
@pytest.mark.parametrize("name", KINDS)
def test_plain_pytorch_and_a_sound_engine_agree_on_each_operation(harmed, name):
    """An operation that the reference got wrong could never reveal harm."""
    kind = KINDS[name]
    job = SIMPLEST._replace(accumulation=2, optimizer="momentum", scheduler="lambda", groups="two")
    job = job._replace(**SOUND_ONLY_WITH.get(name, {}))
    step, batch, save = map(Operation, ("step", "batch", "save"))
    for values in sorted(set(itertools.product(*kind.choices.values()))):
        operation = Operation.of(kind.name, dict(zip(kind.choices, values)))
        if operation.arguments.get("on", "all") == "all":
            loop = Loop(job, (step, save, step, batch, operation, step, step))
            result = harmed.try_loop(loop).unpatched
            assert result.verdict == "right", f"{loop}: {result.detail}"
