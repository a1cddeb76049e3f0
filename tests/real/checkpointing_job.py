"""Run in a stack: save a checkpoint, and resume it with its record as it was, damaged and gone.
Then save one whose record cannot be written.

Usage: checkpointing_job.py FRAMEWORK[:PACKAGE]...

Imports are slow, so one process goes through every phase.
"""

import errno
import importlib
import json
import logging
import os
import shutil
import sys
import unittest.mock
from pathlib import Path

import torch

import trainfix

ROWS = [{"inputs": torch.ones(4) * number} for number in range(4)]
DEEPSPEED = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, inputs):
        return {"loss": self.layer(inputs).square().mean()}


def trainer(resume, **options):
    import transformers

    arguments = transformers.TrainingArguments(
        "saved",
        max_steps=2,
        save_steps=1,
        save_total_limit=1,
        save_strategy="no" if resume else "steps",
        per_device_train_batch_size=1,
        use_cpu=True,
        report_to=[],
        **options,
    )
    fitting = transformers.Trainer(Net(), arguments, train_dataset=ROWS)
    fitting.train(resume_from_checkpoint=resume)
    return fitting.model


def zero_trainer(resume):
    return trainer(resume, deepspeed={**DEEPSPEED, "zero_optimization": {"stage": 1}})


def accelerate(resume):
    from accelerate import Accelerator
    from accelerate.utils import ProjectConfiguration

    naming = ProjectConfiguration("saved", automatic_checkpoint_naming=True, total_limit=1)
    accelerator = Accelerator(cpu=True, project_config=naming)
    model = accelerator.prepare(Net())
    if resume:
        accelerator.load_state()
    else:
        accelerator.save_state()
        accelerator.save_state()
    return model


def deepspeed(resume):
    import deepspeed

    model = Net()
    engine = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        config={**DEEPSPEED, "zero_optimization": {"stage": 1}},
    )[0]
    if resume:
        engine.load_checkpoint(load_dir="saved")
    else:
        assert engine.load_checkpoint("saved") == (None, None)
        engine.backward(engine(**ROWS[1])["loss"])
        engine.step()
        engine.save_checkpoint("saved", client_state={})
    return model


def lightning(resume, package="pytorch_lightning"):
    pl = importlib.import_module(package)

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    saving = pl.callbacks.ModelCheckpoint(
        "saved", "{step}", save_last="link", every_n_train_steps=1
    )
    model = Module()
    fitting = pl.Trainer(max_steps=2, logger=False, callbacks=[saving], enable_progress_bar=False)
    fitting.fit(model, torch.utils.data.DataLoader(ROWS), ckpt_path="last" if resume else None)
    return model


def fabric(resume, package="lightning_fabric"):
    saver, model = importlib.import_module(package).Fabric(accelerator="cpu"), Net()
    (saver.load if resume else saver.save)(path="saved/state.ckpt", state={"model": model})
    return model


def together():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def files_then_clear(is_first):
    together()
    files = sorted(path for path in Path("saved").rglob("*") if path.is_file())
    together()
    if is_first:
        shutil.rmtree("saved")
    together()
    return files


def full_for_records(descriptor):
    if os.readlink(f"/proc/self/fd/{descriptor}").endswith(".draft"):
        raise OSError(errno.ENOSPC, "No space left on device")


def main(patch, name, *arguments):
    """Writes down the records that it finds, and the warnings of each resume."""
    framework, warnings, found = globals()[name], [], {"patch": patch}
    is_first = os.environ.get("RANK", "0") == "0"
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("trainfix").addHandler(handler)
    weights = list(framework(False, *arguments).parameters())
    together()
    paths = [*Path("saved").rglob("trainfix.json"), *Path("saved").rglob(".trainfix/*.json")]
    found["records"] = {str(path): json.loads(path.read_text()) for path in paths}

    def resume(phase):
        together()
        assert all(map(torch.equal, weights, framework(True, *arguments).parameters())), phase
        together()
        found[phase] = [warning for warning in warnings if "corrected this run" not in warning]
        warnings.clear()

    resume("same")
    trainfix.revert(patch)
    resume("other")
    resume("again")
    for path in paths if is_first else ():
        path.write_text("{")
    resume("damaged")
    for path in paths if is_first else ():
        path.unlink()
    resume("absent")
    trainfix.apply()
    own_files = files_then_clear(is_first)
    with unittest.mock.patch("os.fsync", side_effect=full_for_records):
        framework(False, *arguments)
    assert files_then_clear(is_first) == own_files
    found["full"] = [warning for warning in warnings if "cannot keep the record" in warning]
    Path(f"{name}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    # A process warns of each difference once, so each framework turns off another patch.
    entries = [
        patch for patch in trainfix.status().to_dict()["patches"] if patch["changes_results"]
    ]
    patches = [entry["id"] for entry in entries if entry["state"] == "applied"]
    for spelled in sys.argv[1:]:
        main(patches.pop(), *spelled.split(":"))
