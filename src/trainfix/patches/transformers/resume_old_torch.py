from __future__ import annotations

import codecs
import collections
import threading
from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches._weights_only import REFUSAL

LOAD = "transformers.trainer:Trainer._load_rng_state"

patch = Patch(
    "transformers-resume-old-torch",
    summary="Trainer 4.51 cannot resume on torch before 2.6",
    symptoms=[CRASH],
    cause="It loads its random state with `weights_only` on every torch, and allows NumPy's array "
    "in it only from 2.6. Older ones cannot build an array, whatever is allowed.",
    fix="Has torch read that one array of uint32 as a tensor, only while Trainer loads its random "
    "state. `weights_only` stays on, and none of NumPy's code is run by the file.",
    affects=releases("transformers", since="4.51", fixed="4.52")
    & releases("torch", since="2.1", fixed="2.6"),
    meets=common("any resume of Trainer"),
    traceback=Traceback(loader="_load_rng_state", allows=r"numpy\."),
    default_since="0.7.0",
    errors=[REFUSAL],
    links=["https://github.com/huggingface/transformers/issues/37162"],
    fingerprint=Fingerprint(LOAD, digests=["ac8cd3965cf5"]),
)


@patch.wrap(LOAD)
def read_the_array_as_a_tensor(original: Original, self: Any, checkpoint: Any) -> Any:
    from torch import _weights_only_unpickler as unpickler

    usual, thread = unpickler._get_allowed_globals, threading.get_ident()

    def allowed() -> Any:
        return {**_STAND_INS, **usual()} if threading.get_ident() == thread else usual()

    with override_name(vars(unpickler), "_get_allowed_globals", allowed):
        return original(self, checkpoint)


def _receiver() -> Any:
    """Of the few classes whose state torch restores, a Parameter can be told how to."""
    import torch

    return torch.nn.Parameter(torch.empty(0, dtype=torch.int64), requires_grad=False)


def _dtype(code: str, *_: object) -> Any:
    if code != "u4":
        raise RuntimeError(f"a random state holds no array of {code!r}")
    dtype = _receiver()
    dtype.__setstate__ = lambda state: setattr(dtype, "byte_order", state[1])
    return dtype


def _array(*_: object) -> Any:
    """NumPy's generator takes its words from any sequence."""
    import struct

    array = _receiver()

    def fill(state: Any) -> None:
        *_, dtype, _, data = state
        array.data = array.new_tensor(struct.unpack(f"{dtype.byte_order}{len(data) // 4}I", data))
        patch.trigger()

    array.__setstate__ = fill
    return array


_STAND_INS = {
    "numpy.core.multiarray._reconstruct": _array,
    "numpy._core.multiarray._reconstruct": _array,
    "numpy.ndarray": collections.OrderedDict,  # only named, as an argument of the above
    "numpy.dtype": _dtype,
    "_codecs.encode": lambda text, _: codecs.latin_1_encode(text)[0],  # how a pickle spells bytes
}
