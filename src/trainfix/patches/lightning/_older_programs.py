"""What Lightning 2 does otherwise in silence, for a program of Lightning 1 whose crash is cured.

It leaves some hooks uncalled, and from 2.2 it trains a module in whichever mode that is in.
"""

from __future__ import annotations

from typing import Any, Callable

from trainfix.core.declaration import Original, Patch
from trainfix.core.gate import Gate, releases
from trainfix.patches._changes.row import resolve
from trainfix.patches._overrides import override_name
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import PYTORCH_LIGHTNING, Package
from trainfix.patches.lightning._rows import with_private_loops

# Those of each kind of run.
STAGES = {
    "fit": ("training", "validation"),
    "validate": ("validation",),
    "test": ("test",),
    "predict": (),
}
OF_MODULES = {
    "on_epoch_start": "on_train_epoch_start",
    "on_epoch_end": "on_train_epoch_end",
    "on_pretrain_routine_start": "on_fit_start",
    "on_pretrain_routine_end": "on_fit_start",
    "on_post_move_to_device": "on_fit_start",
}
OF_CALLBACKS = {
    **OF_MODULES,
    "on_batch_start": "on_train_batch_start",
    "on_batch_end": "on_train_batch_end",
    "on_init_start": "setup",
    "on_init_end": "setup",
    "on_before_accelerator_backend_setup": "setup",
    "on_configure_sharded_model": "setup",
}


def lightning_2(package: Package) -> Gate:
    """The releases that refuse a module of Lightning 1."""
    if package is PYTORCH_LIGHTNING:
        return releases(package.library, since="2.0", open_through=NEWEST)
    return releases(
        package.library, since=package.oldest, open_through=NEWEST, untested_since="2.0"
    )


def has_hook(owner: object, name: str) -> bool:
    return callable(getattr(owner, name, None))


def epoch_end_hooks(model: Any, run: str) -> list[str]:
    """Lightning refuses these. Whoever lets them pass calls the `*_step_end` hooks too."""
    names = (f"{stage}_epoch_end" for stage in STAGES[run])
    return [name for name in names if has_hook(model, name)]


def refuse_dropped_hooks(patch: Patch, trainer: Any, run: str) -> None:
    model, of_model = trainer.lightning_module, dict(OF_MODULES)
    if not epoch_end_hooks(model, run):
        of_model.update({f"{stage}_step_end": f"{stage}_step" for stage in STAGES[run]})
    owners = [(model, of_model), *((callback, OF_CALLBACKS) for callback in trainer.callbacks)]
    edits = [
        f"Move the code of `{type(owner).__name__}.{old}` into `{new}`."
        for owner, hooks in owners
        for old, new in hooks.items()
        if has_hook(owner, old)
    ]
    if getattr(model, "truncated_bptt_steps", None):
        edits.append("Split the batch in `training_step`, in place of `truncated_bptt_steps`.")
    if edits:
        raise NotImplementedError(
            f"{patch.id} (trainfix): This program was written for Lightning 1, and has hooks that "
            f"Lightning 2 would never call. {' '.join(edits)}"
        )


def refuse_once_it_has_acted(patch: Patch, package: Package) -> None:
    """Before any rank is spawned, since those do not know that it has."""

    @patch.wrap(
        f"{package.trainer}.trainer.call:_call_and_handle_interrupt",
        when=with_private_loops(package),
    )
    def run(original: Original, trainer: Any, trainer_fn: Any, *args: Any, **kwargs: Any) -> Any:
        if patch.triggered:  # 2.0 has not yet noted the kind of run in its state
            for kind in STAGES:
                if trainer_fn == getattr(trainer, f"_{kind}_impl"):
                    refuse_dropped_hooks(patch, trainer, kind)
        return original(trainer, trainer_fn, *args, **kwargs)


def fit_in_training_mode(patch: Patch, package: Package, is_older: Callable[[Any], bool]) -> None:
    """A pretrained model comes in evaluation mode, and would train with no dropout.

    is_older: whether this Trainer's program has shown itself to be of Lightning 1.
    """

    @patch.wrap(f"{package.trainer}.loops.fit_loop:_FitLoop.run", when=with_private_loops(package))
    def run(original: Original, self: Any) -> Any:
        if patch.triggered and is_older(self.trainer):
            self.trainer.model.train()
        return original(self)


def spawn_in_training_mode(patch: Patch, package: Package, is_older: Callable[[], bool]) -> None:
    """A spawned rank does not know what its parent's program showed, so a callback goes along."""
    launcher = f"{package.trainer}.strategies.launchers.multiprocessing:_MultiProcessingLauncher"

    @patch.wrap(f"{launcher}.launch", when=with_private_loops(package))
    def launch(original: Original, self: Any, *args: Any, trainer: Any = None, **k: Any) -> Any:
        if trainer is None or not is_older():
            return original(self, *args, trainer=trainer, **k)
        callback = resolve(f"{package.trainer}.callbacks:LambdaCallback")(on_train_start=_train)
        with override_name(vars(trainer), "callbacks", [callback, *trainer.callbacks]):
            return original(self, *args, trainer=trainer, **k)


def _train(trainer: Any, model: Any) -> None:
    trainer.model.train()
