"""Each kind of row, on a made-up library."""

import argparse
import contextlib
import copy
import dataclasses
import functools
import gc
import importlib
import importlib.util
import inspect
import pickle
import warnings
import weakref

import pytest

from trainfix.patches._changes import flags

LIBRARY = """
import dataclasses, enum

def scale(x, factor=2, offset=0):
    return x * factor + offset

def report(x, step, verbose=False):
    return x, step, verbose

@dataclasses.dataclass
class Options:
    rate: float = 1.0
    strategy: str = "no"

class Kind(enum.Enum):
    NEW = "new"

class Loop:
    processor = "p"
    def run(self, side=None):
        return self.pad([1], length=3, side=side), self.step("scheduler", 0.5)
    def pad(self, row, length=0, side=None):
        return row, length, side
    def step(self, scheduler, metric):
        return scheduler, metric
"""
TABLE = """
from trainfix.core.declaration import releases
from trainfix.patches._changes import *
M = "fakelib.things"
patch = table_of("fakelib", releases("fakelib"), [
    Name(f"{M}:resize", to=f"{M}:scale"),
    Name(f"{M}:vanish", advice="Do without."),
    Name(f"{M}:later", value=1, when=releases("fakelib", since="2")),
    Module("fakelib.stuff", to=M),
    Module("fakelib.stuff.deeper", to=M),
    Module("fakelib.tools.old", to=M),
    Module("fakelib.lost", advice="Copy it."),
    Name("fakelib.stuff:extra", value=7),
    Attribute(f"{M}:Loop.tokenizer", to="processor"),
    Attribute(f"{M}:Loop.twice", value=lambda self, x: 2 * x),
    Attribute(f"{M}:Loop.gone", advice="Ask elsewhere."),
    Attribute(f"{M}:Kind.OLD", to="NEW"),
    Keyword("times", of=f"{M}:scale", to="factor"),
    Keyword("loud", of=f"{M}:scale", position=3, harmless=[False], advice="Print it yourself."),
    Required("step", of=f"{M}:report", supply=lambda call: 0),
    Keyword("evaluation", of=f"{M}:Options.__init__", to="strategy"),
    Keyword("overwrite", of=f"{M}:Options.__init__", harmless=ANY, keep=True),
    Override(f"{M}:Loop.pad", was="row, *, length", harmless={"side": lambda loop, s: s != "left"}),
    Override(f"{M}:Loop.step", was="scheduler, index, metric", supply={"index": lambda loop: 0},
             looks_again_at=["run"]),
])
"""


@pytest.fixture
def session(world):
    world.write("fakelib/things.py", LIBRARY)
    world.write("fakepatches/fakelib/changed_interface.py", TABLE)
    world.apply(strict=True)
    return world.session


@pytest.fixture
def things(session):
    return importlib.import_module("fakelib.things")


def error_of(program):
    """Not `pytest.raises`, which is a handler, and so would keep each row from acting."""
    try:
        program()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def test_a_moved_name_is_there_only_for_a_program_that_would_stop(things):
    from fakelib.things import resize

    assert resize is things.resize is things.scale
    assert not hasattr(things, "resize") and getattr(things, "resize", 0) == 0
    assert "resize" not in dir(things)
    with pytest.raises(ImportError):
        from fakelib.things import resize
    with pytest.raises(AttributeError, match="has no attribute 'resize'"):
        things.resize(1)


def test_a_row_outside_its_gate_does_nothing(things):
    assert "has no attribute 'later'" in error_of(lambda: things.later)


def test_what_cannot_be_cured_says_what_to_write(things):
    def dropped_name():
        from fakelib.things import vanish  # noqa: F401

    assert error_of(dropped_name).startswith("ImportError: cannot import name 'vanish' from")
    assert error_of(dropped_name).endswith("fakelib-changed-interface (trainfix): Do without.")
    assert error_of(lambda: __import__("fakelib.lost")).endswith("Copy it.")
    assert error_of(lambda: things.Loop().gone).endswith("Ask elsewhere.")
    assert error_of(lambda: things.scale(1, loud=True)).endswith("Print it yourself.")
    assert "also gives `factor`" in error_of(lambda: things.scale(1, 5, times=3))


def test_a_moved_module(things):
    assert importlib.util.find_spec("fakelib.stuff") is None
    with pytest.raises(ModuleNotFoundError):
        import fakelib.stuff
    import fakelib

    assert not hasattr(fakelib, "stuff")
    assert fakelib.stuff.scale is things.scale
    from fakelib.stuff import Loop, extra

    assert (Loop, extra) == (things.Loop, 7)


def test_attributes_and_enum_members(things):
    loop = things.Loop()
    assert (loop.tokenizer, loop.twice(2), things.Kind.OLD) == ("p", 4, things.Kind.NEW)
    assert not hasattr(loop, "tokenizer") and not hasattr(things.Kind, "OLD")
    assert list(things.Kind) == [things.Kind.NEW]
    loop.tokenizer = "own"
    assert loop.tokenizer == "own" and hasattr(loop, "tokenizer")


def test_an_attribute_gives_way_to_whatever_else_answers(things):
    class Mixin:
        tokenizer = "mixin"

    class Delegating(things.Loop):
        def __getattr__(self, name):
            return "delegated"

    class Wrapper:
        def __getattr__(self, name):
            return getattr(things.Loop(), name)

    assert type("Both", (things.Loop, Mixin), {})().tokenizer == "mixin"
    assert Delegating().tokenizer == "delegated"
    assert Wrapper().tokenizer == "p" and not hasattr(Wrapper(), "tokenizer")


def test_keywords(things):
    assert things.scale(1, times=3) == things.scale(1, 2, times=3) == 3
    assert things.scale(1, 3, 1, False) == things.scale(1, 3, 1, loud=False) == 4
    assert things.report(1) == things.report(1, verbose=False) == (1, 0, False)
    assert list(inspect.signature(things.scale).parameters) == ["x", "factor", "offset"]
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'times'$"):
        things.scale(1, times=3)
    assert "keyword argument 'typo'" in error_of(lambda: things.scale(1, times=3, typo=1))


def test_a_dataclass_row_serves_subclasses_but_for_their_own_fields(things):
    @dataclasses.dataclass
    class More(things.Options):
        depth: int = 1

    @dataclasses.dataclass
    class Own(More):
        evaluation: str = ""

    more = More(evaluation="steps", overwrite=True, depth=2)
    assert (more.strategy, more.overwrite, more.depth) == ("steps", True, 2)
    assert (Own(evaluation="steps").strategy, Own(evaluation="steps").evaluation) == ("no", "steps")
    assert list(inspect.signature(More).parameters) == ["rate", "strategy", "depth"]
    assert copy.copy(vars(More)["__init__"]) is More.__init__
    assert b"trainfix" not in pickle.dumps(things.Options(overwrite=True))


def test_an_older_override_is_called_as_it_was_and_its_super_call_is_made_whole(things):
    class Old(things.Loop):
        def pad(self, row, length=0):
            return "old", super().pad(row, length=length)

        def step(self, scheduler, index, metric):
            return index, things.Loop.step(self, scheduler, index, metric)

    class Newer(Old):
        def pad(self, row, length=0, side=None):
            return super().pad(row, length=length, side=side)

    own = dict(vars(things.Loop))
    expected = (("old", ([1], 3, "right")), (0, ("scheduler", 0.5)))
    assert Old().run("right") == Newer().run("right") == expected
    assert dict(vars(things.Loop)) == own
    assert Old().pad([2]) == ("old", ([2], 0, None))
    assert list(inspect.signature(Old().pad).parameters) == ["row", "length"]
    assert error_of(lambda: Old().run("left")).endswith("the signature of its base.")
    with pytest.raises(TypeError, match=r"keyword argument 'side'$"):
        Old().run()


def test_an_override_that_is_assigned_later(things):
    loop = things.Loop()
    loop.step = (lambda self, scheduler, index, metric: index).__get__(loop)
    assert loop.run()[1] == 0


def test_a_current_override_is_left_as_it_is(things):
    class Current(things.Loop):
        def pad(self, *args, **kwargs):
            return 0

    assert inspect.isfunction(vars(Current)["pad"])


def test_revert_takes_every_row_away(session, things):
    class Old(things.Loop):
        def pad(self, row, length=0):
            return 0

    session.revert([])
    assert "__getattr__" not in vars(things) and "tokenizer" not in vars(things.Loop)
    for program in (
        lambda: things.scale(1, times=3),
        Old().run,
        lambda: __import__("fakelib.stuff"),
    ):
        assert error_of(program).startswith(("TypeError", "ModuleNotFoundError"))


def test_a_loop_over_dir_meets_no_missing_attribute(session, things):
    loop = things.Loop()
    assert "tokenizer" not in {name: getattr(loop, name) for name in dir(loop)}
    loop.tokenizer = "own"
    assert "tokenizer" in dir(loop)

    def members(kind):
        return {name: getattr(kind, name) for name in dir(kind)}

    assert members(things.Loop)["processor"] == "p"
    assert not hasattr(things.Loop, "tokenizer")
    session.revert([])
    assert "__dir__" not in vars(things.Loop)


def test_a_wrapper_that_asks_a_second_object_still_does(things):
    class Wrapper:
        def __getattr__(self, name):
            try:
                return getattr(things.Loop(), name)
            except AttributeError:
                return "second"

    assert Wrapper().tokenizer == "second"


def test_any_name_can_be_a_keyword(things):
    @dataclasses.dataclass
    class More(things.Options):
        method: int = 0
        function: int = 0
        original: int = 0

    class Old(things.Loop):
        def pad(self, row, length=0):
            return super().pad(row, length=length)

    assert More(method=1, function=2, original=3).method == 1
    assert Old().pad(row=[1], length=2, side="right") == ([1], 2, "right")


def test_a_subclass_is_not_kept_alive(things):
    def run():
        class Old(things.Loop):
            def pad(self, row, length=0):
                return super().pad(row, length=length)

        Old().run()
        return weakref.ref(Old)

    kind = run()
    gc.collect()
    assert kind() is None


def test_an_override_that_its_decorator_brought_up_to_date_is_left_as_it_is(things):
    def old(self, row, length=0):
        return row

    class Current(things.Loop):
        @functools.wraps(old)
        def pad(self, row, length=0, side=None):
            return side

    assert Current().run("left")[0] == "left"


def test_an_import_with_its_warnings_silenced(things):
    with warnings.catch_warnings():
        from fakelib.things import resize
    assert resize is things.scale


def test_a_call_between_libraries_is_mended_under_the_programs_handler(world):
    world.write("fakelib/things.py", LIBRARY + "def double(x): return scale(x, times=2)")
    finding = TABLE.replace("\n])", "\n], meets=common('any call'))")
    table = f"from trainfix.core.bug import common\n{finding}"
    world.write("fakepatches/fakelib/changed_interface.py", table)
    world.apply(strict=True)
    things = importlib.import_module("fakelib.things")
    with pytest.raises(TypeError, match="'times'"):
        things.scale(things.double(1), times=2)
    with contextlib.suppress(TypeError):
        doubled = things.double(1)
    assert doubled == 2


def test_an_old_flag_that_abbreviates_one_of_the_parsers_is_left_to_it():
    parser = argparse.ArgumentParser()
    for flag in ("--tokenizer_name", "--warmup_steps", "--warmup_kind"):
        parser.add_argument(flag)
    assert flags._is_taken("--tokenizer", parser) and not flags._is_taken("--warmup", parser)


def test_a_moved_module_is_an_attribute_of_its_own_parent(world, things):
    world.write("fakelib/tools/__init__.py", "")
    importlib.invalidate_caches()
    import fakelib.tools

    assert not hasattr(fakelib.tools, "old")
    assert fakelib.tools.old.scale is fakelib.stuff.deeper.scale is things.scale


def test_a_module_within_a_moved_one(things):
    from fakelib.stuff.deeper import scale

    assert scale is things.scale
