from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._overrides import override_name
from trainfix.patches.lightning._package import Package, for_each_package


@for_each_package
def declare(package: Package) -> Patch:
    strategy = f"{package.trainer}.strategies.ddp:DDPStrategy"
    patch = Patch(
        package.patch_id("static-graph-manual"),
        summary="With manual optimization and `static_graph=True`, DDP leaves gradients unreduced",
        symptoms=[SILENT],
        cause="A static graph is first reduced by a node on the output of DDP's forward, and "
        "`manual_backward` runs before there is such an output.",
        fix="Reduces after the first backward, even one that was not to synchronize.",
        affects=package.releases(fixed="2.6"),
        meets=rare("static_graph, manual optimization", Trait.DDP),
        shows_as=[FindingKind.UNREDUCED, FindingKind.APART],
        default_since="0.4.0",
        unpatched="the ranks stepped on their own gradients, and their weights drifted apart.",
        limits="If the backward passes reach different weights, as a GAN's do, DDP now raises its "
        "error that the graph has changed: use `find_unused_parameters=True` in place of "
        "`static_graph`. Does nothing before torch 2.1.",
        fingerprint=Fingerprint(
            strategy, digests=["4a9540676e57", "dcf175e6a4bf", "e32a4533e4eb", "e8908da4eca4"]
        ),
    )

    @patch.wrap(f"{strategy}.pre_backward")
    def prepare_the_first(original: Original, self: Any, closure_loss: Any) -> None:
        if not _is_first(self):
            original(self, closure_loss)
            return
        # A mean that is taken early is the same mean once the rest has been added.
        with override_name(vars(self.model), "require_backward_grad_sync", True):
            original(self, closure_loss)

    @patch.wrap(f"{strategy}.post_backward")
    def reduce_the_first(original: Original, self: Any, closure_loss: Any) -> None:
        original(self, closure_loss)
        if _is_first(self):
            patch.trigger()
            self.model._static_graph_delay_allreduce_enqueued = True
            self.model.reducer._delay_all_reduce()

    return patch


def _is_first(strategy: Any) -> bool:
    ddp = strategy.model
    if getattr(ddp, "_static_graph_delay_allreduce_enqueued", True):  # DDP's own note
        return False
    is_manual = not strategy.lightning_module.automatic_optimization
    return bool(ddp.static_graph and is_manual and strategy.world_size > 1)
