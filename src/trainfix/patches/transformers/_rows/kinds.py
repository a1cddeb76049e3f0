"""Gates, and the kinds of row that only transformers needs."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, NoReturn, Sequence

from trainfix.core.gate import Gate, releases
from trainfix.patches._changes import Name, Row
from trainfix.patches._changes.row import function_in, owner_and_name, wrapped
from trainfix.patches._changes.subclasses import Adapted, has_fix, visiting

if TYPE_CHECKING:
    Pending = functools.partial[Any]  # the original, with its arguments
else:
    Pending = functools.partial
Fix = Callable[[Row, Pending], Any]


@functools.lru_cache(maxsize=None)
def since(release: str | None, fixed: str | None = None) -> Gate | None:
    """None stands for a change from before the oldest release that is run."""
    return releases("transformers", since=release, fixed=fixed) if release or fixed else None


def before(release: str) -> Gate | None:
    return since(None, release)


def is_the_librarys(thing: Any) -> bool:
    return str(thing.__module__).startswith("transformers.")


def fix_of(row: Row, fix: Fix) -> Callable[..., Any]:
    return lambda __original, *args, **kwargs: fix(row, Pending(__original, *args, **kwargs))


class Wrapped(Row):
    """A change that no signature shows.

    fixes: for each "module:Class.method", a function of the row and the pending call.
    """

    def __init__(
        self,
        key: str,
        fixes: Mapping[str, Fix],
        *,
        when: Gate | None,
        errors: Sequence[str],
        advice: str,
    ) -> None:
        super().__init__(list(fixes), when, advice)
        self.key, self.errors = key, tuple(errors)
        self.fixes = {target: fix_of(self, fix) for target, fix in fixes.items()}

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Any], target: str) -> Iterator[None]:
        owner, name = owner_and_name(target)
        with contextlib.ExitStack() as stack:
            for row in rows if function_in(owner, name) else ():
                stack.enter_context(wrapped(owner, name, row.fixes[target], row.patch))
            yield


class Overridden(Wrapped):
    """As `Wrapped`, around each override of the method that is not the library's."""

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Any], target: str) -> Iterator[None]:
        (row,), (base, name) = rows, owner_and_name(target)
        active = [row.fixes[target]]

        def fix(*args: Any, **kwargs: Any) -> Any:
            return active[0](*args, **kwargs) if active else args[0](*args[1:], **kwargs)

        def adapt(kind: type) -> None:
            method = vars(kind).get(name)
            if callable(method) and not is_the_librarys(kind) and not has_fix(method, fix):
                setattr(kind, name, Adapted(method, fix))

        try:
            with visiting(base, adapt) if base else contextlib.nullcontext():
                yield
        finally:
            active.clear()


class Helper(Name):
    """A function that a model's module no longer calls. It can be imported from there.

    Programs read it as the module's attribute in order to replace it, which would now do nothing.
    """

    def supply(self, error: type[Exception]) -> Any:
        if error is AttributeError:
            advice = f"The module no longer calls it, so do not replace it there. {self.advice}"
            raise error(self.refusal(self.errors[1], advice))
        return super().supply(error)


class Unused(Name):
    """A name that has nothing to stand for it, and that many programs import but never use.

    The import succeeds. Calling it, changing it or testing for it is refused with the advice.
    """

    def __init__(self, target: str, *, when: Gate | None, advice: str) -> None:
        super().__init__(target, when=when, value=None, advice=f"It can only be imported. {advice}")

    def supply(self, error: type[Exception]) -> Any:
        self.value = self.value or _Refusing(self.name, (), {"row": self})
        return super().supply(error)


class _Refusing(type):
    row: Unused

    def _refuse(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(cls.row.refusal(cls.row.errors[0]))

    __call__ = __setattr__ = __instancecheck__ = __subclasscheck__ = _refuse
    __getitem__ = __setitem__ = __iter__ = _refuse

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):  # `typing` and `inspect` probe for these
            raise AttributeError(name)
        return cls
