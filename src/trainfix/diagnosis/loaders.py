"""Several patches cure one refusal of `torch.load`, each for one caller and a few classes."""

from __future__ import annotations

import re
from typing import NamedTuple

_MESSAGE_BYTES = 2048  # torch names the class some lines below the refusal
_REFUSED = re.compile(rb"Unsupported global: GLOBAL ([\w.]+)")
_PLAIN_DATA = (
    rb"(argparse|collections|datetime|decimal|numpy|omegaconf|pathlib|types|typing)\."
    rb"|(builtins\.)?(bool|dict|float|frozenset|int|list|range|slice|str)$"
)


class Loader(NamedTuple):
    frame: re.Pattern[bytes]  # of the code that calls `torch.load`
    allows: re.Pattern[bytes]


def _loader(frame: bytes, allows: bytes) -> Loader:
    return Loader(re.compile(frame.replace(b"/", rb"[/\\]")), re.compile(allows))


LOADERS = {
    "accelerate-resume-weights-only": _loader(
        rb"accelerate/(checkpointing|utils/other)\.py", rb"numpy\."
    ),
    "deepspeed-fast-writer-weights-only": _loader(
        rb"(fast|decoupled)_checkpoint_engine\.py", rb"(deepspeed|numpy)\."
    ),
    "deepspeed-resume-weights-only": _loader(
        rb"((torch|nebula)_checkpoint_engine|zero_to_fp32|ds_to_universal)\.py"
        rb"|deepspeed/checkpoint/|load_hp_checkpoint_state",
        rb"(deepspeed|numpy)\.",
    ),
    "lightning-resume-weights-only": _loader(
        rb"lightning/(fabric|pytorch)/utilities/cloud_io\.py", _PLAIN_DATA
    ),
    "pytorch-lightning-resume-weights-only": _loader(
        rb"(lightning_fabric|lightning_lite|pytorch_lightning)/utilities/cloud_io\.py", _PLAIN_DATA
    ),
    "transformers-resume-weights-only": _loader(rb"_load_rng_state", rb"numpy\."),
}


def refused_class(text: bytes, at: int) -> bytes:
    """Empty if the log does not name it."""
    found = _REFUSED.search(text, at, at + _MESSAGE_BYTES)
    return found.group(1) if found else b""
