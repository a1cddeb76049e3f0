"""Run in a stack: a parameter group that has nothing to train on only some of the ranks."""

import threading
from functools import partial

import torch

from trainfix import TrainfixError
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, Wrong, releases, require

STEPS, CLIP_NORM = 2, 0.05
repro = Reproducer(startup.prepare)
RECENT = releases("deepspeed", since="0.14.4")


def layers_with(frozen):
    layers = [models.Layer(seed) for seed in range(4)]
    for number, layer in enumerate(layers):
        layer.weight.requires_grad_(number not in frozen)
        layer.weight.is_odd = number % 2
    return layers


def optimizer_of(weights, leave_out_frozen=False):
    """A group of the even layers and one of the odd, each with its own rate."""
    weights = [weight for weight in weights if weight.requires_grad or not leave_out_frozen]
    groups = [[weight for weight in weights if weight.is_odd == odd] for odd in (0, 1)]
    return torch.optim.SGD(
        [{"params": group, "lr": rate} for group, rate in zip(groups, (4, 2))], 1
    )


def clipped_step(model, optimizer):
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
    optimizer.step()
    optimizer.zero_grad()


def config(stage, **fields):
    job = STOCK._replace(stage=stage, **fields)
    return {**driver.config_of(job), "gradient_clipping": CLIP_NORM}


def require_alike(ours, plain, tolerance=2e-4):
    got, want = (
        {at: expert.weight.cpu() for at, expert in enumerate(side)} for side in (ours, plain)
    )
    training.require_close(got, want, tolerance)
    return training.digest(got)


def pipeline(rank, frozen, empty_on=(), tolerance=2e-4, precision="fp32"):
    """Layers 0 and 1 are on the first stage. `empty_on` leave frozen ones out of their groups."""
    deepspeed, loss = startup.join(rank), torch.nn.MSELoss()
    layers, plain = layers_with(frozen), torch.nn.Sequential(*layers_with(frozen))
    model = deepspeed.PipelineModule(layers, num_stages=2, loss_fn=loss, partition_method="uniform")
    optimizer = optimizer_of(model.parameters(), model.stage_id in empty_on)
    settings = config(1, precision=precision)
    if precision != "fp32":
        settings["pipeline"] = {"grad_partitioned": False, "pipe_partitioned": False}
    engine = startup.initialize(model, settings, optimizer=optimizer)
    replicas, plain_optimizer = rank.world_size // 2, optimizer_of(plain.parameters())
    rank.must_end_within(60)
    for step in range(STEPS):
        engine.train_batch(iter([tuple(models.batch(step, engine.grid.get_data_parallel_id()))]))
        for inputs, targets in (models.batch(step, number) for number in range(replicas)):
            (loss(plain(inputs), targets) / replicas).backward()
        clipped_step(plain, plain_optimizer)
    mine = slice(2 * model.stage_id, 2 * model.stage_id + 2)
    return require_alike(layers[mine], plain[mine], tolerance)


def pipeline_case(name, ranks=2, healthy=False, when=None, **options):
    declare = repro.case(f"pipeline: {name}", ranks=ranks, healthy=healthy, when=when)
    declare(partial(pipeline, **options))


pipeline_case("frozen on the first stage", frozen={0})
pipeline_case("frozen on the last stage, with replicas", ranks=4, frozen={3})
pipeline_case("another frozen on each", frozen={0, 3})
pipeline_case("frozen on one and empty on the other", frozen={0, 2}, empty_on={1})
pipeline_case("empty on one", frozen={1}, empty_on={0})
pipeline_case("empty on both", healthy=RECENT.covers_installed(), frozen={0, 2}, empty_on={0, 1})
pipeline_case(
    "the bf16 optimizer",
    when=releases("deepspeed", since="0.20"),  # 0.14 cannot pass these layers' float32 outputs
    frozen={0},
    tolerance=4e-3,  # bf16's spacing below 1
    precision="bf16-fp32-sum",
)


class TwoShards:
    """The mpu of a model that is split over two ranks, with no replica."""

    def __init__(self, rank):
        alone = [torch.distributed.new_group([number]) for number in range(2)][rank.number]
        self.get_data_parallel_group = lambda: alone
        self.get_data_parallel_rank = lambda: 0
        self.get_data_parallel_world_size = lambda: 1
        self.get_model_parallel_group = lambda: torch.distributed.group.WORLD
        self.get_model_parallel_rank = lambda: rank.number
        self.get_model_parallel_world_size = lambda: 2


def tensor_parallel(rank, offload):
    """Each rank holds two layers, and the model's loss is the sum of the two pairs'."""
    startup.join(rank)
    layers, plain = layers_with({2}), torch.nn.Sequential(*layers_with({2}))
    mine = slice(2 * rank.number, 2 * rank.number + 2)
    model = torch.nn.Sequential(*layers[mine])
    for weight in model.parameters():
        weight.model_parallel = True
    settings = config(2, offload=offload)
    optimizer, plain_optimizer = optimizer_of(model.parameters()), optimizer_of(plain.parameters())
    engine = startup.initialize(model, settings, optimizer=optimizer, mpu=TwoShards(rank))
    rank.must_end_within(60)
    for step in range(STEPS):
        inputs = models.batch(step, 0)[0]
        engine.backward(engine(inputs).pow(2).mean())
        engine.step()
        sum(half(inputs).pow(2).mean() for half in (plain[:2], plain[2:])).backward()
        clipped_step(plain, plain_optimizer)
    return require_alike(layers[mine], plain[mine])


repro.case("tensor parallel", ranks=2)(partial(tensor_parallel, offload=False))
repro.case("tensor parallel, offloaded", ranks=2, when=RECENT)(
    partial(tensor_parallel, offload=True)
)


def uneven_shards(rank, stage, experts=False, **zero):
    """The second rank's even group is empty. With `experts`, each rank also has one of those."""
    startup.join(rank)
    model = torch.nn.Sequential(*layers_with(())[2 * rank.number : 2 * rank.number + 2])
    for weight in model.parameters():
        weight.model_parallel, weight.is_odd = True, weight.is_odd or rank.number
    optimizer = optimizer_of(model.parameters())
    if experts:
        from deepspeed.moe import layer, utils

        model[0].unused = layer.MoE(models.WIDTH, models.Layer(seed=7), num_experts=1)
        group = {"params": list(model[0].unused.parameters()), "name": "experts"}
        for split in utils.split_params_into_different_moe_groups_for_optimizer(group):
            optimizer.add_param_group(split)
    settings = config(stage)
    settings["zero_optimization"].update(zero)
    engine = startup.initialize(model, settings, optimizer=optimizer, mpu=TwoShards(rank))
    rank.must_end_within(60)
    engine.backward(engine(models.batch(0, 0)[0]).pow(2).mean())
    return engine


def refuses_only_the_step(rank, **options):
    engine = uneven_shards(rank, **options)
    if rank.number == 0:  # it waits for the other, until a launcher would end it
        threading.Thread(target=engine.step, daemon=True).start()
        return
    try:
        engine.step()
    except TrainfixError as refusal:
        require("only some model-parallel ranks" in str(refusal), f"another error: {refusal}")
        return
    raise Wrong("the ranks went on with different groups")


MIXES_EXPERTS_AND_MPU = releases("deepspeed", since="0.20")  # 0.14 cannot start with TwoShards
FLATTENS_IN_ZERO_3 = releases("deepspeed", since="0.8.0", fixed="0.11.1")
repro.case("ZeRO-3 refuses only the step", ranks=2, when=FLATTENS_IN_ZERO_3)(
    partial(refuses_only_the_step, stage=3)
)
repro.case("clipped experts refuse only the step", ranks=2, when=MIXES_EXPERTS_AND_MPU)(
    partial(refuses_only_the_step, stage=1, experts=True)
)


@repro.case("ZeRO-3 with as many pieces on each", ranks=2, healthy=True, when=FLATTENS_IN_ZERO_3)
def even_pieces(rank):
    engine = uneven_shards(rank, stage=3, sub_group_size=1)
    engine.step()
    return training.digest(startup.full_weights(engine.module))


@repro.case("experts frozen on one rank are refused", ranks=2, when=RECENT)
def some_experts_frozen(rank):
    from deepspeed.moe.layer import MoE
    from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split

    startup.join(rank)
    model = MoE(models.WIDTH, models.Layer(seed=7), num_experts=2, ep_size=2)
    model.deepspeed_moe.experts.requires_grad_(rank.number == 1)
    optimizer = torch.optim.SGD(split({"params": list(model.parameters()), "name": "all"}), lr=1)
    rank.must_end_within(60)
    try:
        startup.initialize(model, config(1), optimizer=optimizer)
    except TrainfixError as refusal:
        require("only some experts" in str(refusal), f"another error: {refusal}")
        return
    except RuntimeError:  # the rank that refused has gone
        pass
    if rank.number == 0:
        raise Wrong("the ranks went on with different groups")
