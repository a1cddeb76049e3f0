from __future__ import annotations

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches import _weights_only

patch = Patch(
    "transformers-resume-weights-only",
    summary="Trainer cannot resume on torch 2.6 and later",
    symptoms=[CRASH],
    cause="Trainer saves NumPy's random state, and loads it with a bare `torch.load`. From 2.6 "
    "that refuses NumPy arrays.",
    fix="Allows arrays of uint32, only while Trainer loads its random state. `weights_only` "
    "stays on.",
    affects=releases("transformers", since="4.31", fixed="4.47", untested_since="4.6")
    & releases("torch", since="2.6"),
    meets=common("any resume of Trainer"),
    traceback=Traceback(loader="_load_rng_state", allows=r"numpy\."),
    default_since="0.1.0",
    errors=[_weights_only.REFUSAL],
    links=["https://github.com/huggingface/transformers/issues/34631"],
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer._load_rng_state",
        digests=["830de74e0afb", "be4f152d6cd7", "ccda7a41fcc6", "3e9e365ed2a4", "999ab1ed8a1a"],
    ),
)

# Any module's: projects often subclass Trainer with a copy of this method.
_weights_only.allow(patch, _weights_only.numpy_rng_state, inside=["*:_load_rng_state"])
