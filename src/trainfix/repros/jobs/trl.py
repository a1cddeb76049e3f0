"""Train a job with one of TRL's trainers, and hold it to its loss written out."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from functools import partial
from typing import Any, Callable, Mapping, Sequence

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language, objectives, texts
from trainfix.repros.jobs import trainer as hf
from trainfix.repros.jobs.job import Job, trl_job
from trainfix.repros.jobs.language import EOS, PAD
from trainfix.repros.jobs.texts import BEGIN, Tokens
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

SFT, DPO, GRPO, GKD, ORPO, CPO = (
    trl_job(objective=name, batch=2) for name in ("SFT", "DPO", "GRPO", "GKD", "ORPO", "CPO")
)
STEPS = 3  # in one epoch
GENERATIONS, ANSWER, TEMPERATURE = 2, 3, 0.7  # GRPO's answers to a prompt, and their length
OBJECTIVES: dict[str, objectives.Objective] = {
    "SFT": objectives.whole_texts,
    "DPO": objectives.dpo,
    "Reward": objectives.reward_model,
    "ORPO": objectives.orpo(with_prompt=True),
    "CPO": objectives.cpo,
    "GKD": objectives.jensen_shannon,
}
_FIELDS = (
    *("objective", "batch", "accumulation", "rows"),
    *("pads_with_eos", "checkpointing", "lora", "resume"),
)
_ONE_EOS = "{% for turn in messages %}{{ turn['content'] }}{{ ' <e>' if loop.index0 }}{% endfor %}"
_ADDS_BEGIN = releases("trl", fixed="0.12")  # to the prompt of a pair
_BATCHES_PROMPTS = releases("trl", fixed="0.15")  # from then on, GRPO's batch is of answers
_HAS_EXPERIMENTAL = releases("trl", since="0.26")


def reproducer(*names: str) -> Reproducer:
    """One that imports these trainers before it forks, where that works without a patch."""

    def prepare() -> None:
        hf.prepare()
        importlib.import_module("datasets")
        for name in names:
            with contextlib.suppress(Exception):  # a case that needs it meets this error itself
                classes(name)

    return Reproducer(prepare)


def classes(name: str) -> tuple[Any, Any]:
    """The trainer and its config, which the oldest releases lack."""
    module = importlib.import_module("trl")
    if _HAS_EXPERIMENTAL.covers_installed() and name in ("GKD", "ORPO", "CPO", "BCO"):
        module = importlib.import_module(f"trl.experimental.{name.lower()}")
    return getattr(module, f"{name}Trainer"), getattr(module, f"{name}Config", None)


def model_of(job: Job) -> Any:
    scores = job.objective == "Reward"
    model = language.decoder(
        "LlamaForSequenceClassification" if scores else "LlamaForCausalLM",
        num_labels=1,
        pad_token_id=EOS if job.pads_with_eos else PAD,
        bos_token_id=BEGIN,
        eos_token_id=None if job.objective == "GRPO" else EOS,  # then only a tokenizer names one
    )
    if not job.lora:
        return model
    import peft

    task = "SEQ_CLS" if scores else "CAUSAL_LM"
    return peft.get_peft_model(model, peft.LoraConfig(r=2, task_type=task))


def _reference_of(job: Job) -> Any:
    return language.llama(2) if job.objective == "GKD" else model_of(job._replace(lora=False))


def new_trainer(
    rank: Rank,
    job: Job,
    rows: Sequence[Any],
    tokenizer: Any = None,
    given: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """given: the trainer's keywords, over the job's. options: its config's."""
    import datasets
    from transformers import TrainingArguments

    job.require_only(*_FIELDS)
    kind, config = classes(job.objective)
    keywords: dict[str, Any] = {"model": model_of(job)}
    if job.objective == "DPO" and not job.lora:
        keywords["ref_model"] = _reference_of(job)
    elif job.objective == "GKD":
        keywords["teacher_model"] = _reference_of(job)
        options.setdefault("lmbda", 0.0)  # the student generates nothing
    elif job.objective == "GRPO":
        keywords["reward_funcs"] = lambda completions, **_: [*map(_reward_of, completions)]
        options = {"num_generations": GENERATIONS, "max_completion_length": ANSWER, **options}
        folder = keywords["model"].config._name_or_path = str(rank.scratch / "model")
        _reference_of(job).save_pretrained(folder)  # it loads the reference from there
    if job.device == "device-map":
        hf.spread(keywords["model"].get_base_model() if job.lora else keywords["model"])
    if config is None:  # then the trainer takes TRL's own options
        own = options.keys() - TrainingArguments.__dataclass_fields__.keys()
        keywords.update({name: options.pop(name) for name in own})
    if tokenizer is None:
        tokenizer = texts.tokenizer("<e>" if job.pads_with_eos else "<p>")
    is_new = "processing_class" in inspect.signature(kind.__init__).parameters
    keywords["processing_class" if is_new else "tokenizer"] = tokenizer
    args, dataset = hf.arguments(rank, job, config, **options), datasets.Dataset.from_list(rows)
    return kind(args=args, train_dataset=dataset, **{**keywords, **(given or {})})


def batch_of(trainer: Any, rows: Any = None) -> Any:
    """On the trainer's device. By default, of all the rows that it has prepared."""
    from accelerate.utils import send_to_device

    batch = trainer.data_collator(list(trainer.train_dataset if rows is None else rows))
    return send_to_device(batch, trainer.args.device)


def train(
    rank: Rank, job: Job, objective: objectives.Objective | None = None, **options: Any
) -> str:
    """Train for an epoch, compare, and return a digest. objective: in the place of the job's."""
    if job.ranks > 1 or job.resume == "epoch" or job.rows == "unmasked":
        raise ValueError(f"TRL's driver cannot check {job}")
    if job.objective == "GRPO":
        options = {"temperature": TEMPERATURE, "beta": 0.0, **options}
        objective = partial(_policy_loss, options["temperature"])
    got, steps = _train(rank, job, None, **options, **({"save_steps": 2} if job.resume else {}))
    numbers = [sorted({*map(texts.number_of, step)}) for step in steps]
    every = sorted(number for step in numbers for number in step)
    require(every == [*range(_count(job))], f"it trained on the rows {numbers}")
    if job.objective != "GRPO":  # only the order of the rows is taken from the run
        steps = [[row for number in step for row in _sequences(job, number)] for step in numbers]
    models = objectives.Models(model_of(job), _reference_of(job))
    loss_of = partial(objective or OBJECTIVES[job.objective], models)
    digest = require_plain_steps(got, models.policy, [[step] for step in steps], loss_of)
    if not job.resume:
        return digest
    again, _ = _train(rank, job, hf.checkpoint(rank, 2), **options)
    _require_same(again, got, training.weights_of(model_of(job)), "the resumed model")
    return digest + training.digest(again)


def require_plain_steps(
    got: training.Weights,
    model: Any,
    steps: Sequence[Any],
    loss_of: Callable[[Any], torch.Tensor],
    clip_norm: float | None = None,
) -> str:
    """Train `model`, which has the starting weights, with SGD. Return a digest of `got`."""
    start, optimizer = (
        training.weights_of(model),
        torch.optim.SGD(model.parameters(), hf.LEARNING_RATE),
    )
    step = training.plain_step(optimizer, clip_norm=clip_norm)
    want = training.train_plainly(model, step, [[rows] for rows in steps], loss_of)
    _require_same(got, want, start, "the model")
    return training.digest(got)


def _require_same(got: Any, want: Any, start: training.Weights, name: str) -> None:
    training.require_same_whole_update(got, want, start, training.TOLERANCES[torch.float32], name)


def _train(
    rank: Rank, job: Job, resume: str | None, **options: Any
) -> tuple[training.Weights, list[list[Tokens]]]:
    """The weights, and the sequences that each step trained on."""
    from transformers import TrainerCallback

    steps: list[list[Tokens]] = []

    def note(_: Any, inputs: Any) -> None:
        if torch.is_grad_enabled():
            steps[-1].extend(inputs[0].tolist())

    tokenizer = None
    if job.objective == "GRPO":
        tokenizer = texts.tokenizer()
        tokenizer.eos_token = "<never>"  # all of TRL's means agree on answers of one length
    elif job.objective == "GKD":
        tokenizer = texts.tokenizer(chat_template=_ONE_EOS)
    rows = [_row(job, number) for number in range(_count(job))]
    trainer = new_trainer(rank, job, rows, tokenizer, num_train_epochs=1, **options)
    methods = {"on_step_begin": lambda *_, **__: steps.append([])}
    trainer.add_callback(type("Stepping", (TrainerCallback,), methods)())
    trainer.model.get_input_embeddings().register_forward_pre_hook(note)
    trainer.train(resume_from_checkpoint=resume)
    return training.weights_of(trainer.model), steps


def _count(job: Job) -> int:
    """Of rows."""
    batch = job.batch * (2 if job.device == "data-parallel" else 1)
    repeats = job.objective == "GRPO" and not _BATCHES_PROMPTS.covers_installed()
    return STEPS * job.accumulation * batch // (GENERATIONS if repeats else 1)


def _parts(job: Job, number: int) -> dict[str, Tokens]:
    return texts.parts(number, even_prompts=job.rows == "even", even_answers=job.rows == "even")


def _sequences(job: Job, number: int) -> list[Tokens]:
    """What the model should be trained on."""
    prompt, *answers = _parts(job, number).values()
    sides = 1 if job.objective in ("SFT", "GKD") else 2
    return [[BEGIN, *prompt, *answer, EOS] for answer in answers[:sides]]


def _row(job: Job, number: int) -> dict[str, Any]:
    sequences = _sequences(job, number)
    if job.objective == "SFT":
        return {"input_ids": sequences[0], "attention_mask": [1] * len(sequences[0])}
    if job.objective == "Reward":
        return dict(zip(("chosen", "rejected"), map(texts.text_of, sequences)))
    row = {name: texts.text_of(part) for name, part in _parts(job, number).items()}
    if job.objective == "GKD" or not _ADDS_BEGIN.covers_installed():
        row["prompt"] = f"<b>{row['prompt']}"
    if job.objective == "GKD":
        return {"messages": texts.chat(row["prompt"], row["chosen"])}
    return {"prompt": row["prompt"]} if job.objective == "GRPO" else row


def _reward_of(text: str) -> float:
    return float(sum(texts.WORDS.index(word) for word in text.split() if word.isalnum()))


def _policy_loss(
    temperature: float, models: objectives.Models, step: Sequence[Sequence[Tokens]]
) -> torch.Tensor:
    seen = [row[row.index(BEGIN) :] for rows in step for row in rows]
    rows = [(row[:-ANSWER], row[-ANSWER:]) for row in sorted(seen, key=texts.number_of)]
    rewards = torch.tensor([_reward_of(texts.text_of(answer)) for _, answer in rows])
    return objectives.grpo(models.policy, rows, rewards.view(-1, GENERATIONS), temperature)


add_case = partial(hf.add_case, body=train)
