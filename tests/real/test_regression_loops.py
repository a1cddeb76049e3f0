"""Loops that a patch once harmed, and their kin. docs/loops.md explains the spelling."""

import pytest

from tests.real.support import all_right, on, reproduce
from tools.loops import sources
from tools.loops.bench import bench
from tools.loops.loop import Loop
from tools.loops.plan import Target

NAN_BATCH = [
    f"step discard(loss=nan,by={clearer}) step step" for clearer in ("engine", "optimizer", "model")
]
RETAINED = "stage=1 loop=tensor contiguous=no : two-backwards(order=retained)"
LOOPS = {
    "0.14.4": {"unchanged": ["stage=1 accumulation=2 offload=yes : step apply step step"]},
    "0.16.9": {
        "unchanged": [
            *(f"stage=2 offload=yes : {loop}" for loop in NAN_BATCH),
            "stage=3 : step skip(layer=1) batch set-grad(layer=1) step",
            "stage=3 offload=yes : step skip(layer=1) batch set-grad(layer=1) step",
            "stage=2 offload=yes : step skip(layer=1) batch set-grad(layer=1) step",
            "stage=3 : step freeze step",
            "stage=2 accumulation=2 offload=yes : step batch apply step step",
            "stage=3 ranks=2 : save step load(part=weights) step",
        ],
        "thrown-away": [
            "stage=2 ranks=3 precision=bf16 offload=yes contiguous=no clipping=yes "
            "optimizer=momentum groups=two : step skip(layer=2,on=each) discard(by=optimizer) "
            "step step"
        ],
        "cured": [
            "stage=3 : step skip(layer=1) batch clip-by-hand step",
            "stage=3 offload=yes : step skip(layer=1) batch read-grads step",
            "stage=2 offload=yes : step skip(layer=1) batch clip-by-hand step",
            "stage=2 accumulation=3 offload=yes : batch batch discard(loss=nan) step",
        ],
    },
    # On the CPU, where such gradients are not reduced at all.
    "torch-2.6+deepspeed==0.16.9": {
        "cured": ["stage=2 ranks=2 contiguous=no : skip(on=others) step"]
    },
    "0.18.2": {
        "unchanged": [
            "stage=2 accumulation=2 : discard-and-go-on(loss=nan) step",
            "precision=bf16 : step discard",
            "stage=2 accumulation=2 offload=yes : step batch batch apply step step",
        ],
        "cured": [
            "stage=2 : discard(loss=nan) step",
            "stage=2 accumulation=2 : discard(loss=nan) step",
        ],
    },
    "0.18.4": {
        "unchanged": [
            "stage=1 : autograd-grad step",
            "stage=2 : penalty step",
            "stage=1 : with-other(role=reward) step",
            "stage=1 weights=recomputed : with-other(role=reward)",
            "stage=3 precision=fp16 : discard-and-go-on(by=optimizer,loss=nan) step",
            "stage=3 precision=fp16 offload=yes : discard-and-go-on(by=optimizer,loss=nan) step",
            "stage=2 : with-other(role=critic) step",
            "stage=1 contiguous=no : with-other(role=critic) step",
            "stage=1 accumulation=2 loop=tensor : apply step",
            "stage=1 accumulation=2 precision=fp16-fp32-sum offload=yes : batch two-backwards",
        ],
        "cured": [
            RETAINED,
            "stage=2 accumulation=2 : discard(by=model) step",
            "stage=2 accumulation=2 loop=tensor : discard step",
            "stage=2 : step discard-and-go-on(loss=nan) step",
        ],
        "masked": ["stage=1 clipping=yes : step two-backwards(order=retained)"],
    },
    "0.18.5": {
        "unchanged": [
            "stage=1 ranks=2 precision=bf16-fp32-sum : reduce-by-hand(how=instead)",
            "stage=1 accumulation=2 loop=tensor : two-backwards(order=reversed)",
        ],
        "cured": ["stage=1 ranks=2 precision=bf16-fp32-sum : step"],
    },
    "0.19.6": {
        "unchanged": [
            *(f"stage={stage} : {loop}" for stage in (1, 2) for loop in NAN_BATCH),
            f"stage=1 offload=yes : {NAN_BATCH[0]}",
            "stage=1 precision=fp16-fp32-sum : two-backwards(order=reversed)",
        ],
        "cured": [
            f"stage=3 : {NAN_BATCH[0]}",
            f"stage=3 offload=yes : {NAN_BATCH[2]}",
            "stage=2 : discard(loss=nan) two-backwards step",
            RETAINED,
        ],
    },
    "0.20.3": {
        "unchanged": ["stage=1 ranks=3 weights=unused optimizer=momentum : step step step step"],
        "cured": [
            "stage=1 ranks=3 : skip(on=each) step",
            "stage=1 ranks=2 accumulation=2 overlap=yes : skip(on=others) batch skip batch step",
            "stage=1 ranks=2 accumulation=2 overlap=yes bucket=50 : "
            "skip(on=others) batch skip batch step",
        ],
    },
}
OPT_IN = ["deepspeed-zero2-rank-unused"]
WITH_OPT_IN = {
    "unchanged": ["stage=1 ranks=2 accumulation=2 overlap=yes : step step"],
    "cured": ["stage=1 ranks=2 accumulation=2 overlap=yes : batch skip(on=others) batch step"],
}


OWN_LOSSES = {
    "unchanged": [
        "accumulation=2 loss=count-model formula=heads : step",
        "deepspeed=no accumulation=3 loss=dropped-model override=own-cure : step step",
    ],
    "cured": [
        "accumulation=2 loss=dropped-model formula=tasks : step step",
        "ranks=2 loss=dropped-model formula=tasks : step",
        "deepspeed=no accumulation=3 loss=dropped-model override=second-backward : step step",
        "accumulation=2 loss=old-method formula=halves : step",
    ],
}


def environment_of(release):
    return Target.of("deepspeed", release).environment


@pytest.mark.parametrize(
    "release, expected, patches",
    [
        *(
            on(environment_of(release), release, loops, [], id=release)
            for release, loops in LOOPS.items()
        ),
        on(environment_of("0.20.3"), "0.20.3", WITH_OPT_IN, OPT_IN, id="opt-in"),
    ],
)
def test_each_loop_ends_as_it_should(release, expected, patches):
    wanted = {loop: finding for finding, loops in expected.items() for loop in loops}
    with sources.snapshot() as source, bench(
        environment_of(release), "deepspeed", source, patches
    ) as it:
        assert {loop: it.try_loop(Loop.parse(loop)).finding for loop in wanted} == wanted


def test_each_loss_of_the_users_ends_as_it_should():
    wanted = {
        f"framework=trainer {loop}": finding
        for finding, loops in OWN_LOSSES.items()
        for loop in loops
    }
    where = Target.of("trainer", "default").environment
    with sources.snapshot() as source, bench(where, "trainer", source) as it:
        assert {loop: it.try_loop(Loop.parse(loop)).finding for loop in wanted} == wanted


@pytest.mark.parametrize(
    "release", [on(environment_of(release), release) for release in ("0.18.2", "0.18.3")]
)
def test_uses_that_no_generated_loop_has(release):
    all_right(reproduce(environment_of(release), "tests.real.engine_use_cases", defaults=True))
