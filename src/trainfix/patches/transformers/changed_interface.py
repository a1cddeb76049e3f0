from __future__ import annotations

import contextlib
import weakref
from typing import Any, Callable, MutableMapping

from trainfix.core.declaration import Original, releases
from trainfix.core.edges import Edge
from trainfix.patches._changes import table_of
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._rows import (
    arguments,
    generation,
    loading,
    models,
    names,
    tokenizers,
    trainer,
)

TOPICS = (arguments, trainer, names, loading, models, generation, tokenizers)

patch = table_of(
    "transformers",
    releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    [row for topic in TOPICS for row in topic.ROWS],
    default_since="0.7.0",
    limits="Some dropped classes, such as `LlamaFlashAttention2`, can only be imported. On "
    "transformers 5, a program that needs a row is refused if `from_pretrained` loses a buffer or "
    "a loaded weight of a model with its own code.",
)

# Many rows act only in `forward`, long after the model was loaded.
_spoiled: MutableMapping[Any, list[str]] = weakref.WeakKeyDictionary()
_trigger = patch.trigger


def _refuse_the_spoiled() -> None:
    for model, lost in list(_spoiled.items()):
        _spoiled.clear()
        raise RuntimeError(
            f"transformers 5 loads {type(model).__name__} with wrong values in "
            f"{', '.join(lost[:3])}\n{patch.id} (trainfix): Use transformers 4, or have "
            "`_init_weights` fill each buffer and weight through `transformers.initialization`, "
            "and declare tied weights in a dict, `_tied_weights_keys`."
        )


def _trigger_unless_spoiled(**options: Any) -> None:
    _trigger(**options)
    if _spoiled:
        _refuse_the_spoiled()


vars(patch)["trigger"] = _trigger_unless_spoiled


@patch.wrap(
    f"{models.MODEL}._initialize_missing_keys",
    when=releases("transformers", since=Edge("5.0", "transformers.initialization")),
    optional=True,
)
def refuse_a_spoiled_model(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Only a program that a row keeps alive goes on by our doing. Looking must stop no other."""
    from trainfix.patches.transformers._rows.initialization import watch

    ignored = () if patch.triggered else (Exception,)
    spoiled: Callable[[], list[str]] = list
    with contextlib.suppress(*ignored):
        spoiled = watch(self)
    result = original(self, *args, **kwargs)
    with contextlib.suppress(*ignored):
        lost = spoiled()
        if lost:
            _spoiled[self] = lost
    if patch.triggered:
        _refuse_the_spoiled()
    return result
