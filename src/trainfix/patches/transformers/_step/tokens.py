"""Weigh a stock loss by its share of the step's labels, among micro-batches and among ranks.

The weights average 1, so they are independent of the step's one factor.
"""

from __future__ import annotations

from typing import Any

import torch

from trainfix.core.declaration import Patch
from trainfix.patches.transformers._step import gradients, graph, labels, origin
from trainfix.patches.transformers._step.labels import Scored, ratio
from trainfix.patches.transformers._step.micro_batch import MicroBatch
from trainfix.patches.transformers._step.plan import Correction, Kind
from trainfix.patches.transformers._step.run import Run, Window

_TRAINERS, _KNOWN = 2, 3  # a rank sends its two counts of labels, Trainer's, and whether it knows
_ACROSS = "average_tokens_across_devices"


class TokenWeights:
    """Those of one optimizer step."""

    def __init__(self) -> None:
        self.rescaled = 1.0  # what the latest micro-batch did to the gradients before it
        self.have_rescaled = False
        self._position = 0
        self._counts: Any = None  # of the step's labels, as `labels.counts` gives them
        self._is_running = False  # they are known only up to this micro-batch
        self._ranks: tuple[Any, Any] | None = None

    def gather_ahead(self, micro: MicroBatch) -> None:
        """Before any code of the user's, so that all ranks do it at the same point."""
        if self._ranks is None and micro.run.counts_labels and micro.window and is_gathered(micro):
            counts = labels.counts_of(micro.window.batches) if micro.window.is_whole else None
            self._ranks = _gather(micro, counts)

    def weigh(self, micro: MicroBatch) -> Any:
        """This micro-batch's weight, or None."""
        run, scored = micro.run, _scored(micro)
        self._position, self.rescaled = self._position + 1, 1.0
        if self._position == 1 and scored is not None:
            self._begin(micro)
        if self._is_running and micro.labels is not None:
            self._counts = self._counts + labels.counts(micro.labels)
        is_complete = not self._is_running or self._position == micro.steps
        by_rank = self._among_ranks(micro, scored) if is_complete else None
        if scored is None or self._counts is None:
            return by_rank
        parts = self._position if self._is_running else micro.steps
        share = scored.count * (parts * scored.count.numel())
        weight = ratio(share, scored.among(self._counts), scored.are_the_labels)
        _report(run, run.switches[Correction.TOKENS], weight, "a micro-batch's weight")
        if self._is_running:
            self._rescale(micro, scored, by_rank)
        return weight if by_rank is None else weight * by_rank

    def _begin(self, micro: MicroBatch) -> None:
        """A step that cannot be seen ahead keeps its gradients as the mean over the labels so far.

        So does the first under a subclass, which may yet show that it does more than pass on.
        """
        run, window = micro.run, micro.window
        if window is None or not window.may_be_uneven(micro.labels):
            return
        can_rescale = micro.steps > 1 and gradients.are_local(run, micro.model)
        is_on_trial = can_rescale and run.is_first_step and not run.is_stock
        batches = None if is_on_trial else window.all_batches()
        if batches is not None:
            self._counts = labels.counts_of(batches)
        elif can_rescale:
            self._is_running, self._counts = True, 0
        elif window.is_whole:
            run.warn_once(
                f"{run.switches[Correction.TOKENS].id} cannot count a step's labels ahead without "
                "changing this run's random draws or collectives, so micro-batches weigh the same. "
                "Set `dataloader_num_workers=1`, and do not use `dispatch_batches`."
            )

    def _rescale(self, micro: MicroBatch, scored: Scored, by_rank: Any) -> None:
        at, total = self._position, scored.among(self._counts)
        if at > 1:
            before = (total - scored.count.sum()) * at
            factor = ratio(before, total * (at - 1), scored.are_the_labels)
            self.rescaled = float((factor if by_rank is None else factor * by_rank).tolist())
        if self.rescaled != 1:
            gradients.scale(micro.run, self.rescaled)
            self.have_rescaled = True

    def _among_ranks(self, micro: MicroBatch, scored: Scored | None) -> Any:
        run, ranks = micro.run, micro.run.trainer.accelerator.num_processes
        if is_gathered(micro):
            if self._ranks is None:  # on every rank, whatever its own loss is
                self._ranks = _gather(micro, self._counts)
            own, everyones = self._ranks
            patch, all_know = run.switches[Correction.RANK_TOKENS], everyones[_KNOWN] == ranks
            if scored is not None:
                usable = all_know.to(scored.count.device) & scored.are_the_labels
                weight = ratio(scored.among(own) * ranks, scored.among(everyones), usable)
            elif micro.verdict.uses_the_count and run.weighs_tokens:
                usable = all_know & _is_divided_by(micro, own[_TRAINERS])
                weight = ratio(own[_TRAINERS] * ranks, everyones[_TRAINERS], usable)
            else:
                return None
        elif scored is not None and self._counts is not None and _is_counted_across_ranks(micro):
            shifts = run.first_labels is not None and run.first_labels.are_hidden
            shifts = shifts or getattr(run.trainer, "_loss_shifts_labels", False)
            patch, own = run.switches[Correction.TOKENS], self._counts[int(shifts)]
            weight = ratio(own * ranks, micro.count, scored.are_the_labels)
        else:
            return None
        _report(run, patch, weight, "a rank's weight")
        return weight


def _report(run: Run, patch: Patch, weight: Any, of: str) -> None:
    if run.awaits_a_size(patch):
        run.trigger_if(patch, (weight - 1).abs().max(), of)


def _is_divided_by(micro: MicroBatch, count: Any) -> Any:
    """False where the user's code is seen to divide by another number, as by all ranks' count."""
    terms = [] if micro.backward is None or micro.has_stock_loss else micro.backward.terms
    divisors = [graph.saved(*scaling) for term in terms if term.is_sum for scaling in term.scalings]
    numbers = [divisor for divisor in divisors if torch.is_tensor(divisor) and divisor.numel() == 1]
    matches = [number.to(count.device).reshape(()) == count for number in numbers]
    return torch.stack(matches).any() if matches else True


def _gather(micro: MicroBatch, counts: Any) -> tuple[Any, Any]:
    trainer = micro.run.trainer
    own = torch.zeros(_KNOWN + 1, dtype=torch.long, device=trainer.args.device)
    if counts is not None:
        own[:_TRAINERS], own[_KNOWN] = counts, 1
        own[_TRAINERS] = 0 if micro.count is None else micro.count
    return own, trainer.accelerator.gather(own).view(-1, len(own)).sum(0)


def are_due(micro: MicroBatch) -> bool:
    """Whether this is a library's mean, in a run that has had no other loss."""
    run = micro.run
    is_mean = micro.verdict.kind in (Kind.MEAN, Kind.AS_BEFORE) and not run.has_old_signature
    is_librarys = micro.has_stock_loss or (
        run.has_trls_loss and micro.loss_func is None and _is_masked(micro)
    )
    is_on = Correction.TOKENS in run.switches and run.weighs_tokens and not run.splits_rows
    return is_mean and is_librarys and is_on and micro.labels is not None


def are_seen_to_be_even(run: Run, window: Window | None) -> bool:
    """Whether every weight of a step is 1. Only labels on the host can be read without waiting."""
    trainer = run.trainer
    if window is None or max(trainer.accelerator.num_processes, trainer.args.n_gpu) > 1:
        return False
    each = [labels.labels_of(batch) for batch in window.batches] if window.is_whole else []
    if not all(part is not None and part.device.type == "cpu" for part in each):
        return False
    return len({tuple(labels.counts(part).tolist()) for part in each}) == 1


def is_gathered(micro: MicroBatch) -> bool:
    run, window = micro.run, micro.window
    if Correction.RANK_TOKENS not in run.switches or window is None or run.splits_rows:
        return False
    # Before 4.46 it is done at Trainer's backward, which a subclass may leave out on one rank.
    if not (run.counts_labels or run.once(origin.is_librarys, run.training_step)):
        return False
    return may_differ_by_rank(run.trainer.args, window.count is not None)


def may_differ_by_rank(args: Any, has_count: bool) -> bool:
    """Unless Trainer counts across ranks, or the script has turned that off where it is on."""
    if getattr(args, _ACROSS, False):
        return args.world_size > 1 and not has_count
    return args.world_size > 1 and not getattr(type(args), _ACROSS, False)


def _is_masked(micro: MicroBatch) -> bool:
    """As TRL's distillation is: one sum, over the number of labels."""
    terms = micro.backward.terms if micro.backward else []
    return len(terms) == 1 and terms[0].is_sum


def _scored(micro: MicroBatch) -> Scored | None:
    run, window = micro.run, micro.window
    # If labels are edited on their way, those of the later micro-batches cannot be counted yet.
    is_edited = micro.has_other_labels or (window and not window.was_fetched_with(micro.labels))
    if not are_due(micro) or is_edited or micro.backward is None:
        run.weighs_tokens &= micro.verdict.uses_the_count
        return None
    if micro.smoothed_shifted is not None:
        return labels.all_of(micro.labels, micro.smoothed_shifted)
    scored = labels.scored_by(micro.backward.terms, micro.labels)
    if scored is None:
        return None
    # A loss that has once picked among the labels matches their count only by chance.
    run.scores_every_label = scored.are_the_labels & run.scores_every_label
    return scored._replace(are_the_labels=run.scores_every_label)


def _is_counted_across_ranks(micro: MicroBatch) -> bool:
    """Whether Trainer has gathered the count already, and in its own way."""
    run = micro.run
    if micro.count is None or micro.window is None or micro.count is not micro.window.count:
        return False
    across = getattr(run.trainer.args, _ACROSS, False)
    return bool(across and run.has_stock_count and run.trainer.accelerator.num_processes > 1)
