"""A call of a `save_pretrained`, whose arguments may have come by position or by keyword."""

from __future__ import annotations

from typing import Any, Dict, Sequence

from trainfix.core.declaration import Original

State = Dict[str, Any]

SAVE_MODEL = "transformers.modeling_utils:PreTrainedModel.save_pretrained"
SAVE_ADAPTER = "peft.peft_model:PeftModel.save_pretrained"
# The leading parameters of each, which no release has reordered.
OF_MODEL = ("save_directory", "is_main_process", "state_dict")
OF_ADAPTER = (
    *("save_directory", "safe_serialization", "selected_adapters"),
    *("save_embedding_layers", "is_main_process"),
)


class Save:
    def __init__(
        self, original: Original, model: Any, names: Sequence[str], args: Any, kwargs: Any
    ) -> None:
        self._original, self._model, self._names = original, model, names[: len(args)]
        self._args, self._kwargs = args, kwargs
        self.arguments: dict[str, Any] = {**dict(zip(names, args)), **kwargs}
        self.state: State | None = self.arguments.get("state_dict")

    def unchanged(self) -> Any:
        return self._original(self._model, *self._args, **self._kwargs)

    def with_state(self, state: State) -> Any:
        if "state_dict" not in self._names:
            return self._original(self._model, *self._args, **{**self._kwargs, "state_dict": state})
        args = list(self._args)
        args[self._names.index("state_dict")] = state
        return self._original(self._model, *args, **self._kwargs)
