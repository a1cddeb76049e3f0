from __future__ import annotations

import weakref
from typing import Any, Iterator

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._comparing import is_cast_of, is_plain

AVERAGED = "torch.optim.swa_utils:AveragedModel"
UPDATE = f"{AVERAGED}.update_parameters"

patch = Patch(
    "torch-averaged-buffers",
    summary="`AveragedModel` keeps the buffers that the model had when it was wrapped",
    symptoms=[SILENT],
    cause="`update_parameters` never touches buffers, such as BatchNorm's running statistics.",
    fix="Copies them at each update, as later releases do. A buffer that the script is seen to "
    "write, with `update_bn` or in any other way, is left alone from then on.",
    affects=releases("torch", since="1.8", fixed="2.0", untested_since="1.6"),
    meets=occasional("AveragedModel with buffers"),
    default_since="0.6.0",
    unpatched="the averaged model kept its first buffers, such as BatchNorm's statistics, until "
    "`update_bn` was called.",
    limits="A buffer whose name or shape differs between the two models is left alone. To see "
    "whether the script averages a buffer itself, its first copy waits until the averaged model is "
    "called, saved or updated again. Until then, its `module` shows the old value.",
    fingerprint=Fingerprint(UPDATE, digests=["0b9902d42b16", "3ce9e0d0d023"]),
)


class _Buffer:
    """One of an averaged model's, for as long as only this patch writes it."""

    def __init__(self, own: Any) -> None:
        self.is_the_scripts = self.has_lagged = self.is_copied = False
        self.waiting: Any = None  # the model's value, until the script has had its turn
        self.remember(own)

    def remember(self, own: Any) -> None:
        # Both, as kernels and `.data` change no version, and a write need change no value.
        self._value, self._version = own.detach().clone(), (id(own), own._version)

    def is_untouched(self, own: Any) -> bool:
        if self._value is None:
            self.remember(own)
        elif not self.is_the_scripts:
            is_written = id(own) == self._version[0] and own._version != self._version[1]
            self.is_the_scripts = is_written or not is_cast_of(own, self._value)
        return not self.is_the_scripts

    def follow(self, own: Any, current: Any) -> None:
        if self.has_lagged:
            self.copy(own, current)
        elif not is_cast_of(own, current):
            self.has_lagged, self.waiting = True, current.detach().clone()

    def copy(self, own: Any, value: Any) -> None:
        own.detach().copy_(value.detach())
        self.is_copied, self.waiting = True, None
        self.remember(own)

    def forget(self) -> None:
        self._value, self.waiting, self.is_copied = None, None, False


_buffers: weakref.WeakKeyDictionary[Any, dict[str, _Buffer]] = weakref.WeakKeyDictionary()


@patch.wrap(f"{AVERAGED}.__init__", optional=True)
def watch_buffers(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    list(_untouched(self))


@patch.wrap(UPDATE, optional=True)
def copy_buffers(original: Original, self: Any, model: Any) -> None:
    original(self, model)
    current = dict(zip(dict(self.module.named_buffers()), model.named_buffers()))
    for name, own, buffer in _untouched(self):
        its_name, its = current.get(name, ("", None))
        # Either model may be inside a wrapper such as DDP, which adds a prefix.
        same_name = f".{name}".endswith(f".{its_name}") or its_name.endswith(f".{name}")
        if same_name and is_plain(its) and own.shape == its.shape:
            buffer.follow(own, its)


@patch.wrap(f"{AVERAGED}.forward", optional=True)
def use_buffers(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not self.module.training:  # else its own layers write them, as under `update_bn`
        _catch_up(self)
    return original(self, *args, **kwargs)


@patch.wrap(f"{AVERAGED}._save_to_state_dict", optional=True)
def save_buffers(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    _catch_up(self)
    return original(self, *args, **kwargs)


@patch.wrap(f"{AVERAGED}._load_from_state_dict", optional=True)
def take_no_resume_for_a_write(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    for buffer in _buffers.get(self, {}).values():
        buffer.forget()
    return original(self, *args, **kwargs)


def _catch_up(averaged: Any) -> None:
    buffers = _buffers.get(averaged, {}).values()
    if any(
        buffer.waiting is not None or (buffer.is_copied and not patch.triggered)
        for buffer in buffers
    ):
        for _, own, buffer in _untouched(averaged):
            if buffer.waiting is not None:
                buffer.copy(own, buffer.waiting)
            if buffer.is_copied:
                patch.trigger()


def _untouched(averaged: Any) -> Iterator[tuple[str, Any, _Buffer]]:
    if getattr(averaged, "use_buffers", False):  # then torch averages them
        return
    buffers = _buffers.setdefault(averaged, {})
    for name, own in averaged.module.named_buffers():
        # One that the model made under `inference_mode` has no version, and cannot be written.
        if not is_plain(own) or getattr(own, "is_inference", bool)():
            continue
        buffer = buffers[name] = buffers.get(name) or _Buffer(own)
        if buffer.is_untouched(own):
            yield name, own, buffer
        else:
            buffer.forget()
