"""With every default patch on, a healthy run is the run that it was without trainfix."""

import json

import pytest

from tests.real.support import all_right, assert_unchanged, on, reproduce
from tools.stacks.environment import ROOT, Environment

LIGHTNING = ("pytorch-lightning==2.6.6", "lightning-utilities==0.15.3", "torchmetrics==1.9.0")
CLOUDPICKLE = ("cloudpickle==3.1.1",)
STEPS = 3
LAZY_JOB = """
import sys
heavy = ("torch", "transformers", "accelerate", "peft", "deepspeed", "trl")
show = lambda: print(">", *(one for one in sys.modules if one.partition(".")[0] in heavy))
import transformers; show()
from transformers import Trainer; show()
from transformers import LlamaForCausalLM; show()
"""
# The stated exceptions, each one all-reduce a step: a byte a parameter, or the guard's checksum.
ADDED = {
    "ZeRO-1": "[(torch.uint8, torch.Size([4]))]",
    "DeepSpeed's MoE": "[(torch.uint8, torch.Size([6]))]",
    **dict.fromkeys(("ZeRO-2", "ZeRO-3", "FSDP2"), "[(torch.int64, torch.Size([1]))]"),
}
ENVIRONMENTS = [
    on(Environment(pins=LIGHTNING + CLOUDPICKLE)),
    on(Environment(pins=("deepspeed==0.18.3",))),
    on(Environment("torch-2.6", ("deepspeed==0.15.2",))),
    on(Environment("torch-2.6", ("deepspeed==0.16.9",)), ci=False),
    on(Environment(pins=("deepspeed==0.17.6",)), ci=False),
    on(Environment(pins=("deepspeed==0.19.9",)), ci=False),
]


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_same_weights_same_collectives_and_nothing_kept_alive(environment):
    unpatched = reproduce(environment, "tests.real.healthy_cases")
    all_right(unpatched)
    patched = reproduce(environment, "tests.real.healthy_cases", defaults=True)
    all_right(patched)
    assert {outcome.case: outcome.triggered for outcome in patched if outcome.triggered} == {}
    for outcome in patched:
        if outcome.case in ADDED:
            for _, collectives, *_ in outcome.results:
                reduced = [collective for collective in collectives if "allreduce" in collective]
                added = [call for call in reduced if ADDED[outcome.case] in call]
                assert len(added) == STEPS
                collectives[:] = [
                    collective for collective in collectives if collective not in added
                ]
        if outcome.case == "DeepSpeed's pipeline engine":  # another: its norm is read once a step
            for result in outcome.results:
                result[2] -= STEPS
    assert_unchanged(unpatched, patched)


@pytest.mark.parametrize("environment", [on(Environment(pins=("deepspeed==0.18.3",)))])
def test_no_patch_is_lost_to_compile_fork_or_spawn(environment):
    done = environment.run(ROOT / "tests/real/patches_hold.py", DS_ACCELERATOR="cpu")
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert outcomes == {way: [1001, True] for way in ("fork", "spawn", "compile")}


@pytest.mark.parametrize("environment", [on(Environment()), on(Environment("trainer-4"))])
def test_transformers_stays_lazy(environment):
    def imported(first_line):
        done = environment.run("-c", f"{first_line}\n{LAZY_JOB}", DS_ACCELERATOR="cpu")
        assert done.returncode == 0, done.stderr[-3000:]
        return [set(line.split()[1:]) for line in done.stdout.splitlines() if line.startswith("> ")]

    plain, patched = imported(""), imported("import trainfix; trainfix.apply()")
    assert len(plain) == 3 and "transformers.models.llama.modeling_llama" in plain[-1]
    assert [after - before for before, after in zip(plain, patched)] == [set()] * 3
