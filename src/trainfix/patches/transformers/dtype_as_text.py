from __future__ import annotations

from typing import Any

from trainfix.core.bug import RaisedElsewhere, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

MODEL = "transformers.modeling_utils:PreTrainedModel"

patch = Patch(
    "transformers-dtype-as-text",
    summary="A model with its own code, such as ChatGLM, fails to load: its dtype is a string",
    symptoms=[CRASH],
    cause="Without a `torch_dtype`, `from_pretrained` puts the default dtype's name into the "
    "configuration, where the model expects the dtype.",
    fix="Puts the dtype there, as later releases do, for a class that is not transformers' own.",
    affects=releases("transformers", since="4.49", fixed="4.50"),
    meets=occasional("a model that reads config.torch_dtype"),
    default_since="0.7.0",
    errors=[
        RaisedElsewhere("invalid combination of arguments - got (tuple, dtype=str"),
        RaisedElsewhere("argument 'dtype' must be torch.dtype, not str"),
    ],
    fingerprint=Fingerprint(f"{MODEL}.from_pretrained", digests=["a4c3f56a9bc0"]),
)


@patch.wrap(f"{MODEL}.__init__")
def store_the_dtype(original: Original, self: Any, config: Any, *args: Any, **kwargs: Any) -> None:
    import torch

    if not type(self).__module__.startswith("transformers."):
        default = torch.get_default_dtype()
        parts: Any = (getattr(config, name, None) for name in getattr(config, "sub_configs", ()))
        for part in (config, *parts):
            if getattr(part, "torch_dtype", None) == str(default).rpartition(".")[2]:
                part.torch_dtype = default
                patch.trigger()
    original(self, config, *args, **kwargs)
