"""Run in a stack: resumes that cross from one patch set to another, with regrouped weights."""

import contextlib
import copy
import itertools
import os
from functools import partial
from unittest import TestCase, mock

import torch

import trainfix
from trainfix.core import notices
from trainfix.repros import training
from trainfix.repros.jobs import language, trainer_deepspeed
from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.language import gpt2, texts
from trainfix.repros.jobs.trainer import STATEFUL, new_trainer, prepare, trained
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.peft import _adapters

ROWS = texts([5] * 4)
NEW, OLD, NONE = "0.6.0", "0.4.0", None
HAS_DEEPSPEED = releases("deepspeed", fixed="0.16")
HAS_NO_GROUP = releases("peft", fixed="0.21")
OPTIONS = {"weight_decay": 0.5, "max_steps": 4, "save_steps": 2}


def prepare_with_peft():
    import peft  # noqa: F401

    (trainer_deepspeed.prepare if HAS_DEEPSPEED.covers_installed() else prepare)()


repro = Reproducer(prepare_with_peft)


@contextlib.contextmanager
def defaults(release):
    """Yields the warnings, which are complete when the block has ended."""
    trainfix.revert()
    notices.forget()
    said = []
    with mock.patch.dict(os.environ, {"TRAINFIX_DEFAULTS": release or NEW}):
        if release:
            trainfix.apply()
        with mock.patch.object(notices, "warn", said.append):
            yield said
            trainfix.status()


def model_with_a_missed_norm():
    from transformers.models.qwen2.modeling_qwen2 import Qwen2RMSNorm

    model = gpt2()
    model.transformer.h[0].ln_2 = Qwen2RMSNorm(8)
    return model


def fine_tuned(rank, make, resume=None, early=False, **options):
    trainer = new_trainer(rank, STATEFUL, make(), **OPTIONS, **options)
    if early:
        trainer.create_optimizer()
    return trained(trainer, resume and str(rank.scratch / "run" / resume))


def require_crossings(run, patch_id, earlies=(False,)):
    unbroken = {}
    for first, seconds in ((NEW, (NEW, OLD)), (OLD, (NEW,)), (NONE, (NEW,))):
        with defaults(first):
            unbroken[first] = run()
        for second, early in itertools.product(seconds, earlies):
            with defaults(second) as said:
                resumed = run("checkpoint-2", early)
            require(resumed == unbroken[first], f"{first} to {second} differs; early: {early}")
            kept = [line for line in said if "this run keeps" in line and patch_id in line]
            require(len(kept) == (first != second), f"{first} to {second} says {said}")
    require(unbroken[NEW] != unbroken[OLD], "the patch changed nothing")


@repro.case("Trainer, with its optimizer built in train() or before", seconds=300)
def trainer(rank):
    run = partial(fine_tuned, rank, model_with_a_missed_norm)
    require_crossings(run, "transformers-norm-decayed", earlies=(False, True))


@repro.case("Trainer, resumed without trainfix")
def trainer_alone(rank):
    def states():
        saved = torch.load(rank.scratch / "run/checkpoint-2/optimizer.pt", weights_only=True)
        return [[group["params"] for group in saved["param_groups"]], list(saved["state"])]

    with defaults(NONE):
        fine_tuned(rank, model_with_a_missed_norm)
        groups, keys = states()
    with defaults(NEW):
        fine_tuned(rank, model_with_a_missed_norm)
    require(states()[0] == groups and set(states()[1]) == set(keys), "the saved groups differ")
    # Else transformers 4.46 refuses its own random state.
    with defaults(NONE), mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        fine_tuned(rank, model_with_a_missed_norm, "checkpoint-2")


def under_zero(rank, stage):
    def run(*args):
        options = trainer_deepspeed.join(rank, zero_job(stage=stage))
        return fine_tuned(rank, model_with_a_missed_norm, *args, **options)

    # Unpatched, torch refuses DeepSpeed's own classes in a checkpoint.
    from trainfix.patches.deepspeed._checkpoints import saved_by_deepspeed

    torch.serialization.add_safe_globals(list(saved_by_deepspeed().values()))
    require_crossings(run, "transformers-norm-decayed")
    with defaults(NEW):
        run()
    # The flat groups have other sizes, so DeepSpeed alone must not take them for its own.
    with defaults(NONE), TestCase().assertRaisesRegex(RuntimeError, "must match the size"):
        run("checkpoint-2")


for stage in (2, 3):
    repro.case(f"Trainer under ZeRO-{stage}", seconds=300, when=HAS_DEEPSPEED)(
        partial(under_zero, stage=stage)
    )


def with_accelerate(rank, resume=None, early=False):
    accelerator = new_accelerator(rank)
    model, optimizer = accelerator.prepare(*loraplus())
    if resume:
        accelerator.load_state(str(rank.scratch / resume))
    for step in range(2 if resume else 0, 4):
        if step == 2 and not resume:
            accelerator.save_state(str(rank.scratch / "checkpoint-2"))
        optimizer.zero_grad()
        accelerator.backward(model(torch.arange(4, device=accelerator.device)).pow(2).mean())
        optimizer.step()
    return training.digest(training.weights_of(model))


@repro.case("LoRA+ under accelerate", when=HAS_NO_GROUP)
def accelerated(rank):
    require_crossings(partial(with_accelerate, rank), "peft-loraplus-embedding")


def loraplus():
    import peft
    from peft.optimizers import create_loraplus_optimizer

    torch.manual_seed(0)
    base = torch.nn.Sequential(torch.nn.Embedding(4, 4), torch.nn.Linear(4, 4))
    model = peft.get_peft_model(base, _adapters.config(target_modules=["0", "1"]))
    rates = {"lr": 0.1, "loraplus_lr_ratio": 4, "loraplus_lr_embedding": 0.01}
    return model, create_loraplus_optimizer(model, torch.optim.AdamW, **rates)


def plain_loop(rank, resume=None, regrouped=False):
    model, optimizer = loraplus()
    if regrouped:  # for good, as trainfix 0.5 did
        first, embeddings = optimizer.param_groups[:2]
        embeddings["params"], first["params"] = first["params"][:2], first["params"][2:]
    parts = [model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]
    if resume:
        for part, state in zip(parts, torch.load(rank.scratch / resume, weights_only=True)):
            part.load_state_dict(state)
    for step in range(2 if resume else 0, 4):
        if step == 2 and not resume:
            torch.save([part.state_dict() for part in parts], rank.scratch / "checkpoint-2")
        optimizer.zero_grad()
        model(torch.arange(4)).pow(2).mean().backward()
        optimizer.step()
        parts[2].step()
    return training.digest(training.weights_of(model))


@repro.case("LoRA+ in a plain loop", when=HAS_NO_GROUP)
def plain(rank):
    require_crossings(partial(plain_loop, rank), "peft-loraplus-embedding")


def distributed(rank, resume=None, early=False):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint import state_dict

    model = model_with_a_missed_norm()
    optimizer = new_trainer(rank, STATEFUL, model, **OPTIONS).create_optimizer()

    def state():
        parts = state_dict.get_state_dict(model, optimizer)
        return dict(zip(("model_state_dict", "optim_state_dict"), parts))

    if resume:
        loaded = state()
        checkpoint.load(loaded, checkpoint_id=rank.scratch / resume)
        state_dict.set_state_dict(model, optimizer, **loaded)
    for step in range(2 if resume else 0, 4):
        if step == 2 and not resume:
            checkpoint.save(state(), checkpoint_id=rank.scratch / "checkpoint-2")
        model(**language.collate(ROWS[step : step + 1])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return training.digest(training.weights_of(model))


@repro.case("Trainer's optimizer in a distributed checkpoint")
def through_a_distributed_checkpoint(rank):
    require_crossings(partial(distributed, rank), "transformers-norm-decayed")


@repro.case("LoRA+, saved in the new groups", when=HAS_NO_GROUP)
def regrouped(rank):
    with defaults(NONE):
        want = plain_loop(rank, regrouped=True)
    for release in (NEW, OLD):
        with defaults(release):
            require(plain_loop(rank, "checkpoint-2") == want, f"it differs under {release}")
    with defaults(NEW):
        require(plain_loop(rank) == want, "the patch gives another run than those groups")


def moments_of(model, optimizer):
    named = model.named_parameters()
    states = {name: optimizer.state[weight] for name, weight in named if weight.requires_grad}
    return training.digest({name: state["exp_avg"] for name, state in states.items()})


@repro.case("LoRA+, loaded without trainfix, and later with it again", when=HAS_NO_GROUP)
def without_trainfix(rank):
    def step(model, optimizer):
        model(torch.arange(4)).pow(2).mean().backward()
        optimizer.step()
        return training.digest(training.weights_of(model))

    def copy_of(model, optimizer):
        twin = loraplus()
        for part, source in zip(twin, (model, optimizer)):
            part.load_state_dict(copy.deepcopy(source.state_dict()))
        return twin

    with defaults(NEW):
        first = loraplus()
        step(*first)
        saved = copy.deepcopy([part.state_dict() for part in first])
    with defaults(NONE):
        second = loraplus()
        for part, state in zip(second, saved):
            part.load_state_dict(state)
        require(moments_of(*second) == moments_of(*first), "the moments went to other weights")
        step(*second)
        second[1].zero_grad()
    with defaults(NEW):
        require(step(*copy_of(*second)) == step(*second), "the run changed its rates again")


def under_fsdp(rank, version):
    """Saved with the patch and without, and loaded with it, through distributed checkpoints."""
    from torch.distributed import fsdp
    from torch.distributed.checkpoint import state_dict

    def build():
        model, cpu = model_with_a_missed_norm(), torch.device("cpu")
        trainer = new_trainer(rank, STATEFUL._replace(ranks=2), model, **OPTIONS)
        if version == 1:
            model = fsdp.FullyShardedDataParallel(model, use_orig_params=True, device_id=cpu)
        else:
            fsdp.fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
        trainer.model = model
        return model, trainer.create_optimizer()

    def step(model, optimizer):
        model(**language.collate(ROWS[rank.number :: 2])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        shards = {
            name: getattr(parameter, "_local_tensor", parameter)
            for name, parameter in model.named_parameters()
        }
        return training.digest(shards)

    unbroken = {}
    for release in (NEW, NONE):
        with defaults(release):
            first = build()
            step(*first)
            model_state, optimizer_state = copy.deepcopy(state_dict.get_state_dict(*first))
            unbroken[release] = step(*first)
        with defaults(NEW):
            second = build()
            state_dict.set_state_dict(
                *second, model_state_dict=model_state, optim_state_dict=optimizer_state
            )
            require(step(*second) == unbroken[release], f"{release} to {NEW} differs")
    differs = torch.tensor(int(unbroken[NEW] != unbroken[NONE]))
    torch.distributed.all_reduce(differs)
    require(differs, "the patch changed nothing")


for version in (1, 2):
    repro.case(f"FSDP{version}", ranks=2, when=releases("torch", since="2.10"))(
        partial(under_fsdp, version=version)
    )
