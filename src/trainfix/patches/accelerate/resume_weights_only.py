from __future__ import annotations

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Patch, releases
from trainfix.patches import _weights_only

LOAD = "accelerate.checkpointing:load_accelerator_state"

patch = Patch(
    "accelerate-resume-weights-only",
    summary="`load_state` restores no random state on torch 2.6 and later",
    symptoms=[SILENT, CRASH],
    cause="From 2.6 `torch.load` refuses the file, for the NumPy array in it. All but the oldest "
    "releases of accelerate catch the error, and say so only at the level of `info`.",
    fix="Allows arrays of uint32, only inside `load_state`. `weights_only` stays on.",
    affects=releases("accelerate", since="0.6", fixed="1.1") & releases("torch", since="2.6"),
    meets=common("a resume with load_state()"),
    traceback=Traceback(loader=r"accelerate/(checkpointing|utils/other)\.py", allows=r"numpy\."),
    default_since="0.1.0",
    errors=[_weights_only.REFUSAL],
    unpatched="`load_state` skipped the saved random state, so a resumed run drew other dropout "
    "masks and another data order than the run that never stopped.",
    fingerprint=Fingerprint(
        LOAD,
        digests=["5aefddfb07a4", "fde322109eff", "1333a65d58a3", "7e89903205c1", "750b3ce6b91a"],
    ),
)

_weights_only.allow(patch, _weights_only.numpy_rng_state, inside=[LOAD])
