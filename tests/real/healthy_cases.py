"""Run in a stack: training that meets no bug. Each case returns what a patch could harm."""

import contextlib
import copy
import functools
import gc
import io
import multiprocessing
import pickle
import sys
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainfix.core import locate
from trainfix.repros import training
from trainfix.repros.jobs import lightning, models, trainer
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.jobs.job import lightning_job, trainer_job
from trainfix.repros.kit.reproducer import Reproducer, releases


def prepare():
    if locate.version("deepspeed"):
        startup.prepare()
    if locate.version("pytorch_lightning"):
        __import__("pytorch_lightning")
        trainer.prepare()


repro = Reproducer(prepare)
STEPS = 3
GPUS = sys.modules.get("fake_cuda")  # the stand-in, if this stack has it


class Traffic(TorchDispatchMode):
    """Each collective, in order and with its tensors, and the reads that would sync a device."""

    def __init__(self):
        super().__init__()
        self.collectives, self.reads = [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if "c10d" in operator.namespace:
            tensors = [leaf for leaf in tree_leaves(args) if torch.is_tensor(leaf)]
            self.collectives.append(
                f"{operator} {[(tensor.dtype, _size(tensor)) for tensor in tensors]}"
            )
        self.reads += operator is torch.ops.aten._local_scalar_dense.default
        return operator(*args, **(kwargs or {}))


def _size(tensor):
    """One number is the same traffic with a dimension or without."""
    return tensor.shape or torch.Size([1])


def observed(name, **options):
    """Declare `train(rank) -> (model, weights)`, and record its collectives and what it leaks.

    On simulated GPUs, record where the host waits for one instead.
    """

    def declare(train):
        @repro.case(name, healthy=True, seconds=300, **options)
        def case(rank):
            if GPUS:
                with GPUS.syncs() as seen:
                    weights = train(rank)[1]
                return [training.digest(weights), {" ".join(key): seen[key] for key in seen}]
            traffic = Traffic()
            with traffic if rank.world_size > 1 else contextlib.nullcontext():
                model, weights = train(rank)
            assert traffic.collectives or rank.world_size == 1, "no collective was seen"
            alive = weakref.ref(model)
            del model
            gc.collect()
            return [
                training.digest(weights),
                traffic.collectives,
                traffic.reads,
                alive() is not None,
            ]

        return train

    return declare


def train_with_adamw(model, rank):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(STEPS):
        optimizer.zero_grad()
        model(step, rank.number).backward()
        optimizer.step()


@observed("plain torch, copied, pickled and reloaded")
def plain(rank):
    model = models.Net().to(rank.device)
    train_with_adamw(model, rank)
    model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    saved = io.BytesIO()
    torch.save(model.state_dict(), saved)
    model.load_state_dict(torch.load(io.BytesIO(saved.getvalue())), assign=True)
    return model, training.weights_of(model)


def traced(rank):
    model, results = models.Layer(seed=0), {}
    whole = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
    for name, tool in {
        "script": torch.jit.script,
        "fx": torch.fx.symbolic_trace,
        "compile": whole,
    }.items():
        results[name] = tool(copy.deepcopy(model))(models.batch(0, 0)).detach()
    return model, results


def train_a_copy(pickled):
    model, train = pickle.loads(pickled)
    train(model)
    return training.digest(training.weights_of(model))


def in_other_processes(rank):
    """A closure that holds patched functions goes to a forked and to a spawned process."""
    import cloudpickle
    from deepspeed import DeepSpeedEngine

    held = [DeepSpeedEngine._configure_optimizer, torch.histc]
    assert cloudpickle.loads(cloudpickle.dumps(held)) == held == pickle.loads(pickle.dumps(held))
    pickled = cloudpickle.dumps(
        (models.Net(), lambda engine: held and train_with_adamw(engine, rank))
    )
    digests = []
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            digests.append(pool.apply(train_a_copy, [pickled]))
    return digests


@observed("autocast, with a teacher and a loss scale")
def mixed_precision(rank):
    model, teacher = (models.Net().to(rank.device) for _ in range(2))
    device = torch.device(rank.device).type
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler(device)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast(device):
            with torch.no_grad():
                taught = teacher(step, 0)
            loss = model(step, 0) / taught
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
    return model, training.weights_of(model)


@observed("DDP", ranks=2)
def ddp(rank):
    join_ranks(rank)
    model = models.Net().to(rank.device)
    train_with_adamw(torch.nn.parallel.DistributedDataParallel(model), rank)
    return model, training.weights_of(model)


@observed("FSDP2", ranks=2, when=releases("torch", since="2.10"))
def fsdp2(rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_ranks(rank)
    model, mesh = models.Net(), init_device_mesh(torch.device(rank.device).type, (rank.world_size,))
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh)
    train_with_adamw(model, rank)
    return model, {
        name: parameter.full_tensor().detach() for name, parameter in model.named_parameters()
    }


def engine_for(deepspeed, model, stage, groups=None, **config):
    zero = {"stage": stage, "reduce_bucket_size": 200}
    zero.update({"stage3_param_persistence_threshold": 0} if stage == 3 else {})
    config.update(train_micro_batch_size_per_gpu=models.BATCH_SIZE, zero_optimization=zero)
    optimizer = torch.optim.AdamW(groups or model.parameters(), lr=0.01)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def train_engine(engine, rank):
    for step in range(STEPS):
        engine.backward(engine(step, rank.number))
        engine.step()
    weights = startup.full_weights(engine.module)
    engine.destroy()
    return engine, weights


def zero(rank, stage):
    return train_engine(engine_for(startup.join(rank), models.Net(), stage), rank)


for stage in range(4):
    observed(f"ZeRO-{stage}", ranks=2)(functools.partial(zero, stage=stage))


# On 0.18.3 it cannot run without ZeRO, patched or not.
PIPELINE_RUNS = releases("deepspeed", fixed="0.18.3") | releases("deepspeed", since="0.18.4")


@observed("DeepSpeed's pipeline engine", ranks=2, when=PIPELINE_RUNS)
def pipeline(rank):
    deepspeed = startup.join(rank)
    layers = [models.Layer(seed) for seed in range(4)]
    model = deepspeed.PipelineModule(layers, num_stages=2, loss_fn=torch.nn.MSELoss())
    options = {"gradient_accumulation_steps": 2, "steps_per_print": 100, "gradient_clipping": 100}
    engine = engine_for(deepspeed, model, 0, **options)
    batches = (tuple(models.batch(step, 0)) for step in range(2 * STEPS))
    for _ in range(STEPS):
        engine.train_batch(batches)
    return engine, training.weights_of(model)


@observed("DeepSpeed's MoE", ranks=2)
def mixture_of_experts(rank):
    from deepspeed.moe.layer import MoE
    from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split

    class Mixture(models.Net):
        def transform(self, hidden, micro_step, rank):
            return super().transform(self.experts(hidden)[0], micro_step, rank)

    deepspeed, model = startup.join(rank), Mixture()
    torch.manual_seed(0)
    # Before that, experts that are spread over ranks meet deepspeed-moe-expert-scale.
    spread = 2 if releases("deepspeed", since="0.15.4").covers_installed() else 1
    model.experts = MoE(models.WIDTH, models.Layer(seed=7), num_experts=spread, ep_size=spread)
    groups = split({"params": list(model.parameters()), "name": "all"})
    return train_engine(engine_for(deepspeed, model, 1, groups), rank)


def own_loss(rank):
    class Model(models.Layer):
        def forward(self, inputs, labels):
            return {"loss": (super().forward(inputs) - labels).pow(2).mean()}

    rows = [dict(zip(("inputs", "labels"), models.batch(step, 0))) for step in range(16)]
    return under_trainer(rank, model=Model(seed=0), dataset=rows)


def under_trainer(rank, loss="model", **options):
    job = trainer_job(loss=loss, accumulation=2)
    run = trainer.new_trainer(rank, job, max_steps=STEPS, **options)
    run.train()
    return run.model, training.weights_of(run.model)


def under_lightning(rank):
    job = lightning_job(ranks=rank.world_size, accumulation=2, clipping=True, validation="epoch")
    module = lightning.fit("pytorch_lightning", job, rank)
    return module, training.weights_of(module)


if not GPUS:
    observed("script, fx and a whole-graph compile")(traced)
if GPUS or locate.version("pytorch_lightning"):
    observed("Trainer, on a loss of the script's")(own_loss)
    observed("Trainer, on a stock head")(under_trainer)
    observed("Trainer, on a loss that uses the count")(
        functools.partial(under_trainer, loss="count-func")
    )
if locate.version("pytorch_lightning"):
    observed("Lightning")(under_lightning)
    if GPUS:
        observed("Lightning on two ranks", ranks=2)(under_lightning)
    else:
        repro.case("cloudpickle, fork and spawn", healthy=True)(in_other_processes)
