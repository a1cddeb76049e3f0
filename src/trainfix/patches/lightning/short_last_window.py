from __future__ import annotations

import contextlib
import math
import sys
import weakref
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import lightning as footing
from trainfix.patches._overrides import override_name
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._loss_factors import factor_of
from trainfix.patches.lightning._package import Package, for_each_package


@for_each_package
def declare(package: Package) -> Patch:
    loop = f"{package.trainer}.loops.optimization.automatic:_AutomaticOptimization"
    patch = Patch(
        package.patch_id("short-last-window"),
        summary="The last step of an epoch is too small if `accumulate_grad_batches` leaves a rest",
        symptoms=[SILENT],
        cause="Each loss is divided by `accumulate_grad_batches`, even if the step has fewer.",
        fix="Scales that step's gradients to the mean of its batches, before any hook or clipping "
        "sees them. A script that is seen to scale its loss or its gradients so is left alone.",
        affects=package.releases(open_through=NEWEST),
        meets=common("accumulation, a short last window"),
        default_since="0.6.0",
        footing=UPDATES,
        unpatched="an epoch's short last window was divided as if it were whole, so that step's "
        "gradient was too small.",
        limits="It does not act under LBFGS or DeepSpeed. Each batch of the window weighs the "
        "same, as in other windows. If your loss is divided by a much smaller count in that "
        "window than in the one before, that is taken for your own correction. On several ranks "
        "that step broadcasts two flags.",
        fingerprint=Fingerprint(
            f"{loop}._training_step",
            digests=["321d31130f6f", "36d136f59b25", "5067721a6cd0", "a340b25c191d"],
        ),
    )
    footing.keep(patch, package)
    # The script's own factor on the loss: just before the short window, and at its start.
    factors: weakref.WeakKeyDictionary[Any, dict[int, float]] = weakref.WeakKeyDictionary()

    @patch.wrap(f"{loop}._training_step")
    def see_the_scripts_factor(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        result, trainer = original(self, *args, **kwargs), self.trainer
        whole = trainer.accumulate_grad_batches
        if whole > 1 and result.closure_loss is not None:
            batches, index = trainer.num_training_batches, trainer.fit_loop.batch_idx
            rest = batches % whole if batches < math.inf else 0
            if rest and index - (batches - rest) in (-1, 0):
                seen = factors.setdefault(self, {})
                seen[index - (batches - rest)] = factor_of(result.closure_loss) * whole
        return result

    @patch.wrap(f"{loop}._optimizer_step")
    def step_on_the_mean(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        trainer = self.trainer
        whole = trainer.accumulate_grad_batches
        size = whole > 1 and (trainer.fit_loop.batch_idx + 1) % whole
        if not size or not _is_lightnings_window(trainer):
            return original(self, *args, **kwargs)
        step = _ShortStep(patch, trainer, whole / size, factors.setdefault(self, {}))
        plugin = vars(trainer.precision_plugin)
        with contextlib.ExitStack() as stack:
            stack.callback(factors.pop, self)
            stack.enter_context(override_name(plugin, "pre_backward", step.before_backward))
            stack.enter_context(override_name(plugin, "post_backward", step.after_backward))
            stack.enter_context(override_name(plugin, "_clip_gradients", step.before_clipping))
            return original(self, *args, **kwargs)

    return patch


class _ShortStep:
    """It stands in for three methods of the precision plugin, between which the hooks run."""

    def __init__(self, patch: Patch, trainer: Any, due: float, factors: dict[int, float]) -> None:
        self._patch, self._trainer, self._due, self._factors = patch, trainer, due, factors
        plugin = trainer.precision_plugin
        self._pre, self._post = plugin.pre_backward, plugin.post_backward
        self._clip, self._scaler = plugin._clip_gradients, getattr(plugin, "scaler", None)
        self._in_backward: list[Any] = []  # the loss's gradient: 1, unless `backward` scales it
        self._is_settled = False
        self._norm: float | None = None  # of the gradients, once they have been scaled here

    def before_backward(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        loss = self._pre(tensor, *args, **kwargs)
        if loss.requires_grad:
            loss.register_hook(self._in_backward.append)
        return loss

    def after_backward(self, *args: Any, **kwargs: Any) -> Any:
        self._settle()
        return self._post(*args, **kwargs)

    def before_clipping(self, *args: Any, **kwargs: Any) -> Any:
        self._settle()  # if the last batch had no loss
        norm, self._norm = self._norm, None
        if norm is not None:
            now = _norm_of(self._gradients())
            ratio = now / (norm or math.inf)
            scales = (1.0, self._scaler.get_scale() if self._scaler else 1.0)
            is_twice = any(math.isclose(ratio * scale, self._due, rel_tol=0.02) for scale in scales)
            if self._as_on_the_first_rank(is_twice or now / self._due > _top_norm(self._trainer)):
                self._scale(1 / self._due)  # a hook has done it too, or clipping will undo it
            else:
                self._patch.corrects(self._trainer, by=1 - 1 / self._due, of="that step's gradient")
        return self._clip(*args, **kwargs)

    def _settle(self) -> None:
        if self._is_settled:
            return
        self._is_settled = True
        scripts = self._factors.get(0, 1.0) / (self._factors.get(-1) or 1.0)
        scripts *= sum(float(loss.mean()) for loss in self._in_backward) or 1.0
        is_the_scripts = scripts > math.sqrt(self._due)
        if not self._patch.is_on(self._trainer):
            if not is_the_scripts:
                self._patch.corrects(self._trainer)
        elif not self._as_on_the_first_rank(is_the_scripts):
            self._scale(self._due)
            self._norm = _norm_of(self._gradients())

    def _as_on_the_first_rank(self, decision: bool) -> bool:
        """The gradients are reduced by now, so ranks that decided otherwise would drift apart."""
        return bool(self._trainer.strategy.broadcast(decision))

    def _scale(self, factor: float) -> None:
        for gradient in self._gradients():
            gradient.detach().mul_(factor)

    def _gradients(self) -> list[Any]:
        groups = self._trainer.optimizers[0].param_groups
        found = {id(parameter): parameter.grad for group in groups for parameter in group["params"]}
        return [gradient for gradient in found.values() if gradient is not None]


def _is_lightnings_window(trainer: Any) -> bool:
    """LBFGS compares the gradient with the loss, in a closure that it calls again and again."""
    is_lbfgs = isinstance(trainer.optimizers[0], sys.modules["torch"].optim.LBFGS)
    return not (trainer.strategy.handles_gradient_accumulation or is_lbfgs)


def _top_norm(trainer: Any) -> float:
    """That to which Lightning's own hook clips."""
    hook = getattr(trainer.lightning_module.configure_gradient_clipping, "__qualname__", "")
    is_by_norm = hook.startswith("LightningModule.") and trainer.gradient_clip_algorithm != "value"
    limit = trainer.gradient_clip_val or 0
    return float(limit) if is_by_norm and limit > 0 else math.inf


def _norm_of(gradients: list[Any]) -> float:
    """Of this rank's part, with no collective and one read from the device."""
    parts = (
        gradient.to_local() if hasattr(gradient, "to_local") else gradient for gradient in gradients
    )
    dense = (part._values() if part.is_sparse else part for part in parts)
    norms = [gradient.detach().abs().float().norm() for gradient in dense]
    if not norms:
        return 0.0
    stacked = sys.modules["torch"].stack([norm.to(norms[0].device) for norm in norms])
    return math.hypot(*stacked.tolist())
