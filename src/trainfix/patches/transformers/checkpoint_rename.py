from __future__ import annotations

import contextlib
import os
import shutil
import sys
from typing import Any

from trainfix.core.bug import Traceback, Trait, common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import describe, warn
from trainfix.patches._overrides import override_name
from trainfix.patches._saving.redirect import Redirected

SAVE = "transformers.trainer:Trainer._save_checkpoint"
WAITS = releases("transformers", since=Edge("4.36.1"))

patch = Patch(
    "transformers-checkpoint-rename",
    summary="On several ranks, a checkpoint's `tmp-checkpoint-N` folder is renamed twice, left "
    "behind or deleted",
    symptoms=[SILENT, CRASH],
    cause="Trainer writes to that folder and then renames it. In 4.36.0 every rank does so without "
    "waiting, and later the nodes race. A node with a disk of its own never renames its part, and "
    "in 4.38 deletes it, with ZeRO's shards and the random state.",
    fix="Renames once all ranks have written, accepts that another rank was first, and puts each "
    "node's part in place.",
    affects=releases("transformers", since="4.36", fixed="4.39"),
    meets=common("checkpoints on several ranks", Trait.RANKS),
    default_since="0.7.0",
    errors=["tmp-checkpoint-"],
    traceback=Traceback(through="No such file|does not exist|not empty|cannot be opened"),
    unpatched="a save could fail, or a node's part of the checkpoint was not found on a resume.",
    limits="As in later releases, a node with a disk of its own deletes old checkpoints only with "
    "`save_on_each_node`.",
    fingerprint=Fingerprint(
        SAVE, digests=["0fd2fde7e052", "68f9351ced3b", "7dde5767b120", "89b086ac4935"]
    ),
)
patch.asks(WAITS)


@patch.wrap(SAVE)
def rename_once(
    original: Original, self: Any, model: Any, trial: Any, *args: Any, **kwargs: Any
) -> Any:
    if self.args.world_size == 1:
        return original(self, model, trial, *args, **kwargs)
    folder, name = self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}"
    staging, final = os.path.join(folder, f"tmp-{name}"), os.path.join(folder, name)
    must_wait = not WAITS.covers_installed()

    def wait() -> None:
        """Once on each rank, also on one that found the folder there and renames nothing."""
        nonlocal must_wait
        if must_wait:
            must_wait = False
            self.accelerator.wait_for_everyone()

    def rename(source: Any, *args: Any, **kwargs: Any) -> None:
        if source != staging:
            return os.rename(source, *args, **kwargs)
        wait()
        try:
            return os.rename(staging, final)
        except FileNotFoundError:  # another rank was first
            return patch.trigger(changed_result=False)

    def rmtree(path: Any, *args: Any, **kwargs: Any) -> None:
        if path != staging:
            shutil.rmtree(path, *args, **kwargs)

    names = vars(sys.modules["transformers.trainer"])
    with contextlib.ExitStack() as stack:
        stack.enter_context(override_name(names, "os", Redirected(os, rename=rename)))
        stack.enter_context(override_name(names, "shutil", Redirected(shutil, rmtree=rmtree)))
        result = original(self, model, trial, *args, **kwargs)
    wait()
    if os.path.isdir(staging):
        _put_in_place(staging, final)
    return result


def _put_in_place(staging: str, final: str) -> None:
    """Every rank tries, so that each finds its node's part there when it goes on."""
    try:
        os.rename(staging, final)
    except FileNotFoundError:
        pass
    except OSError as error:
        warn(f"{patch.id}: move the files of {staging} to {final}. {describe(error)}")
    else:
        patch.trigger()
