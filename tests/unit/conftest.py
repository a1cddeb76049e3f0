"""A made-up library and patches for it, in a folder of their own, with a Session over them."""

import importlib
import os
import sys
import textwrap

import pytest

from trainfix.core import footing, notices
from trainfix.core.index import Index
from trainfix.core.session import Session

LIBRARY = """
__version__ = {version!r}
from fakelib.maths import add, Counter
"""
MATHS = """
def add(a, b):
    "Adds, wrongly."
    return [a - b]

class Base:
    def inherited(self):
        return ["base"]

class Counter(Base):
    def count(self, by=1):
        return ["count"]

    @staticmethod
    def static(x):
        return ["static"]

    @classmethod
    def made(cls):
        return [cls.__name__]
"""
PATCH = """
from trainfix.core.declaration import *
patch = Patch(
    {id!r}, summary="s", cause="c", fix="f", symptoms=[CRASH], affects={affects}, {options}
)
"""
APPEND = """
@patch.wrap({target!r})
def fix(original, *args, **kwargs):
    return original(*args, **kwargs) + [{bug!r}]
"""


class World:
    def __init__(self, root):
        self.root = root
        self.sessions = []
        self.write("fakepatches/__init__.py")
        self.write("fakepatches/fakelib/__init__.py")
        self.write("fakelib/maths.py", MATHS)
        self.library("1.5")

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    def library(self, version):
        self.write("fakelib/__init__.py", LIBRARY.format(version=version))

    def patch(self, bug, *targets, code="", affects=None, options=""):
        """A patch whose fix appends `bug` to what each target returns."""
        affects = affects or 'releases("fakelib", since="1.0", fixed="2.0")'
        text = PATCH.format(id=f"fakelib-{bug}", affects=affects, options=options)
        targets = targets or (() if code else ("fakelib.maths:add",))
        text += "".join(APPEND.format(target=target, bug=bug) for target in targets)
        self.write(f"fakepatches/fakelib/{bug}.py", text + textwrap.dedent(code))

    @property
    def session(self):
        if not self.sessions:
            self.sessions.append(Session(Index("fakepatches", plugins=False)))
        return self.sessions[0]

    def apply(self, *ids, skip=(), strict=False, defaults=None):
        return self.session.apply(ids, skip, strict, defaults)

    def revert(self, *ids):
        return self.session.revert(ids)

    def entry(self, bug):
        return self.session.status()[f"fakelib-{bug}"]

    def load(self, module="fakelib"):
        return importlib.import_module(module)


@pytest.fixture
def world(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TRAINFIX_")]:
        monkeypatch.delenv(name)
    monkeypatch.syspath_prepend(str(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(footing, "installed", {})
    monkeypatch.setattr(footing, "overruled", {})
    yield World(tmp_path)
    notices.forget()
    for name in [name for name in sys.modules if name.startswith("fake")]:
        del sys.modules[name]
