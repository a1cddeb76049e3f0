"""Tell a `zero_grad()` that throws gradients away from one that a loop calls out of habit.

ZeRO ignores the call, so some loops make it where PyTorch would lose their gradients, and train
well. Only the order of the loop's calls can tell them from those that mean it.
"""

from __future__ import annotations


class Loop:
    """What a training loop has been seen to do with one engine."""

    def __init__(self) -> None:
        self.has_gradients = False  # from a backward pass that no step has used
        self.awaits_step = False  # after that pass, the loop is due to call `engine.step()`
        self.cleared = False  # since the last pass
        self.clears_before_steps = True  # until a step shows otherwise
        self._micro_batches = self._steps = 0
        self._in_micro_batch = False
        self._clears_nothing = self._clears_between = False

    def note_pass(self, awaits_step: bool) -> None:
        self._micro_batches += not self._in_micro_batch
        self.has_gradients = self._in_micro_batch = True
        self.awaits_step, self.cleared = awaits_step, False

    def end_micro_batch(self) -> None:
        self._in_micro_batch = False

    def note_step(self) -> None:
        """Of the optimizer. A loop that clears before each of its first two would never train."""
        if self._steps < 2:
            self.clears_before_steps &= self.cleared
        self._steps += 1
        self.has_gradients = self.cleared = False

    @property
    def can_learn_from_clearing(self) -> bool:
        return self.has_gradients or not self._clears_nothing

    def note_clearing(self) -> None:
        self.cleared = self.has_gradients
        if not self.has_gradients:
            self._clears_nothing = True
        elif not self.awaits_step and self._micro_batches == 1:
            self._clears_between = True

    @property
    def clears_by_habit(self) -> bool:
        """Of the call just noted.

        A trainer that clears after what it takes for a step can get out of step with the engine.
        """
        if self.awaits_step:
            return self.clears_before_steps
        return self._clears_between or self._clears_nothing
