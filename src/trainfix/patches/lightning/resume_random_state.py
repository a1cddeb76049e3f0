from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.core.errors import warn
from trainfix.patches._footing import lightning as footing
from trainfix.patches._overrides import override_name
from trainfix.patches.lightning import _gathering, _generators
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import Package, for_each_package
from trainfix.patches.lightning._random_course import Course

ENTRY = "random"


@for_each_package
def declare(package: Package) -> Patch:
    loops, connector = f"{package.trainer}.loops", footing.connector_of(package)
    epoch_loop = f"{loops}.training_epoch_loop:_TrainingEpochLoop"
    patch = Patch(
        package.patch_id("resume-random-state"),
        summary="A resumed run with dropout or `shuffle=True` repeats the first epochs' draws",
        symptoms=[SILENT],
        cause="A checkpoint holds no random state.",
        fix="Saves each rank's states of Python, NumPy, torch, its CUDA device and the loader's "
        "own `generator`, and puts them back. A script that gives a resumed run another seed, "
        "with `seed_everything` or in a hook, keeps it.",
        affects=package.releases(open_through=NEWEST),
        meets=common("a resume with dropout or shuffling"),
        default_since="0.6.0",
        unpatched="a resumed run drew other random numbers than an unbroken one: with a fixed "
        "seed, those of its first epochs again.",
        limits="It adds 15 to 45 kB a rank to a checkpoint. Nothing is restored on another number "
        "of ranks, or from a checkpoint written without this patch. Every rank must join a save: "
        "the first waits ten seconds for the others, once for each line that saves. Persistent "
        "workers, and generators that you keep elsewhere, start afresh.",
        fingerprint=Fingerprint(
            f"{connector}.dump_checkpoint", digests=["4ffdbc7d4ff6", "69b8129fb883", "845923830a30"]
        ),
    )
    footing.keep(patch, package)
    courses: weakref.WeakKeyDictionary[Any, Course] = weakref.WeakKeyDictionary()
    fitting: dict[int, Any] = {}  # the trainers in `fit`, by id
    unfetched: set[int] = set()  # the ids of their fetchers that are at the start of a pass
    untried: dict[int, Any] = {}  # those that have yet to train, with a state due after validation

    def trainer_of(fetcher: Any) -> Any:
        found = (
            trainer for trainer in fitting.values() if trainer.fit_loop._data_fetcher is fetcher
        )
        return next(found, None)

    @patch.wrap(f"{package.trainer}.trainer.trainer:Trainer._run")
    def for_one_fit(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.state.fn != "fit":
            return original(self, *args, **kwargs)
        fitting[id(self)], courses[self] = self, Course()
        try:
            return original(self, *args, **kwargs)
        finally:
            fitting.pop(id(self), None)
            untried.pop(id(self), None)

    @patch.wrap(f"{connector}.dump_checkpoint")
    def save_the_states(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        checkpoint, trainer = original(self, *args, **kwargs), self.trainer
        if trainer in courses and footing.can_be_resumed(checkpoint):
            ranks = _gathering.by_rank(trainer, courses[trainer].to_save(trainer))
            footing.add(checkpoint, {ENTRY: {"size": trainer.world_size, "ranks": ranks}})
        return checkpoint

    @patch.wrap(f"{connector}._restore_modules_and_callbacks")
    def take_up_the_states(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
        trainer, course = self.trainer, Course()
        original(self, *args, **kwargs)
        if id(trainer) in fitting:
            courses[trainer] = course
            if footing.resumes(trainer):
                untried[id(trainer)] = None
                course.saved = _this_ranks(patch, trainer)

    @patch.wrap(f"{loops}.fetchers:_PrefetchDataFetcher.__iter__")
    def open_a_pass(original: Original, self: Any) -> Any:
        trainer = trainer_of(self)
        if trainer is None:
            return original(self)
        unfetched.add(id(self))
        return courses[trainer].iterate(trainer, lambda: original(self))

    @patch.wrap(f"{loops}.fetchers:_PrefetchDataFetcher.__next__")
    def fetch(original: Original, self: Any) -> Any:
        if id(self) in unfetched:
            unfetched.remove(id(self))
            trainer = trainer_of(self)
            if trainer is not None:
                courses[trainer].before_the_first_fetch(trainer)
        return original(self)

    @patch.wrap(f"{loops}.fit_loop:_FitLoop.on_run_start")
    def start(original: Original, self: Any) -> None:
        original(self)
        if id(self.trainer) in fitting:
            courses[self.trainer].after_train_start(self.trainer)

    # Those patches may make the iterator again, and read from it.
    readers = [package.patch_id(bug) for bug in ("resume-mid-epoch", "resume-sampler-epoch")]

    @patch.wrap(f"{epoch_loop}.on_run_start", outside=readers)
    def go_on(original: Original, self: Any, data_fetcher: Any) -> None:
        original(self, data_fetcher)
        trainer = self.trainer
        if id(trainer) in untried:
            saved = courses[trainer].saved
            is_past_it = saved and saved["is_between_batches"] and self.batch_progress.current.ready
            untried[id(trainer)] = saved["now"] if saved and is_past_it else None
            courses[trainer].before_the_first_batch(trainer, data_fetcher)

    @patch.wrap(f"{loops}.evaluation_loop:_EvaluationLoop.run")
    def validate_again(original: Original, self: Any) -> Any:
        """The checkpoint's state already holds the draws of a validation that a resume repeats."""
        result, state = original(self), untried.get(id(self.trainer))
        if state is not None:
            _generators.restore(self.trainer, state)
        return result

    @patch.wrap(f"{epoch_loop}.advance")
    def see_if_it_draws(original: Original, self: Any, data_fetcher: Any) -> None:
        trainer = self.trainer
        if id(trainer) not in untried:
            original(self, data_fetcher)
            return
        states, batches = [], self.total_batch_idx

        def before_the_fetch() -> None:  # Lightning may first draw a seed for a skipped validation
            states.append(_generators.state_of(trainer))
            start_profiler()

        start_profiler = data_fetcher._start_profiler
        with override_name(vars(data_fetcher), "_start_profiler", before_the_fetch):
            original(self, data_fetcher)
        if self.total_batch_idx != batches:
            del untried[id(trainer)]
            has_drawn = bool(states) and _generators.state_of(trainer) != states[0]
            if courses[trainer].has_restored and (has_drawn or _shuffles(trainer)):
                patch.trigger()

    return patch


def _this_ranks(patch: Patch, trainer: Any) -> Any:
    entry = footing.saved(trainer, ENTRY)
    if entry is None or entry["size"] != trainer.world_size:
        return None
    if not entry["ranks"] and trainer.is_global_zero:
        warn(f"{patch.id} restores no random state: not every rank joined this checkpoint's save.")
    return entry["ranks"].get(str(trainer.global_rank))


def _shuffles(trainer: Any) -> bool:
    """With torch's random samplers, which draw before the first batch if there are workers."""
    samplers = [_generators.samplers_in(loader) for loader in _generators.loaders_of(trainer)]
    return any(hasattr(sampler, "generator") for found in samplers for sampler in found)
