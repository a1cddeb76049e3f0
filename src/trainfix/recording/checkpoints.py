"""Where each framework saves and loads a checkpoint, and where the record goes.

The checkpoint's own files are never touched, so it loads without the record and without trainfix.
"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Any, Callable, ContextManager

from trainfix import _process
from trainfix.core.errors import TrainfixError
from trainfix.core.gate import Gate, releases
from trainfix.core.hooks import Wrap
from trainfix.core.importhook import ImportWatcher
from trainfix.recording.recorder import Recorder

Original = Callable[..., Any]
NAME = "trainfix.json"
_TRAINER_STATE = "trainer_state.json"
_OUTERMOST = "~record"  # layers stack by id


class CheckpointHooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        fixes: dict[str, Callable[..., Any]] = {
            "transformers.trainer_callback:TrainerState.save_to_json": self._save_trainer,
            "transformers.trainer_callback:TrainerState.load_from_json": self._load_trainer,
            "accelerate.checkpointing:save_accelerator_state": self._save_accelerate,
            "accelerate.checkpointing:load_accelerator_state": self._load_accelerate,
            "deepspeed.runtime.engine:DeepSpeedEngine.save_checkpoint": self._save_deepspeed,
            "deepspeed.runtime.engine:DeepSpeedEngine.load_checkpoint": self._load_deepspeed,
        }
        gates: dict[str, Gate] = {}
        for package in ("lightning.pytorch", "pytorch_lightning"):
            library = package.partition(".")[0]
            for connector, gate in (
                ("CheckpointConnector", releases(library, fixed="2.0")),
                ("_CheckpointConnector", releases(library, since="2.0")),
            ):
                target = (
                    f"{package}.trainer.connectors.checkpoint_connector:{connector}.resume_start"
                )
                fixes[target], gates[target] = self._load_lightning, gate
            fixes[f"{package}.trainer.trainer:Trainer.save_checkpoint"] = self._save_lightning
            fixes[f"{package}.strategies.strategy:Strategy.remove_checkpoint"] = self._remove
        for package in ("lightning.fabric", "lightning_fabric"):
            fixes[f"{package}.fabric:Fabric.save"] = self._save_fabric
            fixes[f"{package}.fabric:Fabric.load"] = self._load_fabric
        self._hooks = [
            Wrap(target, gates.get(target), True, fixes[target], _OUTERMOST) for target in fixes
        ]
        modules = {hook.module for hook in self._hooks}
        ImportWatcher(self._run_body).watch(modules)
        for module in filter(sys.modules.get, sorted(modules)):
            self._install(module)

    def _run_body(self, module: str, body: Callable[[], None]) -> None:
        body()
        self._install(module)

    def _install(self, module: str) -> None:
        library = module.partition(".")[0]
        for hook in self._hooks:
            if hook.module == module:
                with self._recorder.attempt(f"cannot follow the checkpoints of {library}"):
                    if hook.fits_versions():
                        hook.install(sys.modules[module])

    def _save_trainer(self, original: Original, state: Any, json_path: Any) -> Any:
        """Trainer calls it where it should save, and before it uploads or renames the folder."""
        result = original(state, json_path)
        with self._saving():
            if os.path.basename(json_path) == _TRAINER_STATE:
                self._saved(os.path.dirname(json_path), _within, on_any_rank=True)
        return result

    def _load_trainer(self, original: Original, cls: Any, json_path: Any) -> Any:
        state = original(cls, json_path)
        with self._resuming():
            self._resumed(os.path.dirname(json_path), _within)
        return state

    def _save_accelerate(self, original: Original, output_dir: Any, *args: Any, **kw: Any) -> Any:
        result = original(output_dir, *args, **kw)
        with self._saving():
            self._saved(output_dir, _within)
        return result

    def _load_accelerate(self, original: Original, input_dir: Any, *args: Any, **kw: Any) -> Any:
        result = original(input_dir, *args, **kw)
        with self._resuming():
            self._resumed(input_dir, _within)
        return result

    def _save_deepspeed(
        self, original: Original, engine: Any, save_dir: Any, tag: Any = None, *args: Any, **kw: Any
    ) -> Any:
        result = original(engine, save_dir, tag, *args, **kw)
        with self._saving():
            name = f"global_step{engine.global_steps}" if tag is None else tag
            self._saved(os.path.join(save_dir, str(name)), _within)
        return result

    def _load_deepspeed(self, original: Original, *args: Any, **kw: Any) -> Any:
        result = original(*args, **kw)
        with self._resuming():
            if result and result[0]:  # the file of weights that it found
                self._resumed(os.path.dirname(result[0]), _within)
        return result

    def _save_lightning(
        self, original: Original, trainer: Any, filepath: Any, *args: Any, **kw: Any
    ) -> Any:
        result = original(trainer, filepath, *args, **kw)
        with self._saving():
            self._saved(filepath, _beside)
        return result

    def _load_lightning(
        self, original: Original, connector: Any, checkpoint_path: Any = None, *args: Any, **kw: Any
    ) -> Any:
        result = original(connector, checkpoint_path, *args, **kw)
        with self._resuming():
            if checkpoint_path:
                self._resumed(checkpoint_path, _beside)
        return result

    def _save_fabric(
        self, original: Original, fabric: Any, path: Any, *args: Any, **kw: Any
    ) -> Any:
        return self._save_lightning(original, fabric, path, *args, **kw)

    def _load_fabric(
        self, original: Original, fabric: Any, path: Any, *args: Any, **kw: Any
    ) -> Any:
        return self._load_lightning(original, fabric, path, *args, **kw)

    def _remove(self, original: Original, strategy: Any, filepath: Any) -> Any:
        has_record = _is_local(filepath) and not os.path.islink(filepath)  # a link has its target's
        result = original(strategy, filepath)
        if has_record and _process.is_first_rank():
            with contextlib.suppress(OSError):
                _beside(filepath).unlink()
                _beside(filepath).parent.rmdir()  # only if it is empty
        return result

    def _saving(self) -> ContextManager[None]:
        return self._recorder.attempt("cannot keep the record with a checkpoint")

    def _resuming(self) -> ContextManager[None]:
        return self._recorder.attempt("cannot find a checkpoint's record")

    def _saved(
        self, checkpoint: Any, place: Callable[[Any], Path], on_any_rank: bool = False
    ) -> None:
        if on_any_rank or _process.is_first_rank():
            if not _is_local(checkpoint):
                raise TrainfixError(f"{checkpoint} is not a local path")
            if place is _beside:  # never a checkpoint's own folder, which may have been moved
                place(checkpoint).parent.mkdir(parents=True, exist_ok=True)
            self._recorder.saved(place(checkpoint))

    def _resumed(self, checkpoint: Any, place: Callable[[Any], Path]) -> None:
        if _is_local(checkpoint) and _process.is_first_rank():
            self._recorder.resumed(str(checkpoint), place(checkpoint))


def _is_local(checkpoint: object) -> bool:
    """pathlib turns s3://bucket into s3:/bucket."""
    return isinstance(checkpoint, (str, os.PathLike)) and ":/" not in str(checkpoint)


def _within(folder: Any) -> Path:
    return Path(folder, NAME)


def _beside(checkpoint: Any) -> Path:
    """In a folder apart: Lightning takes any file named with "last" or "ckpt_" for its own."""
    target = Path(os.path.realpath(os.path.expanduser(checkpoint)))
    return target.parent / ".trainfix" / f"{target.name}.json"
