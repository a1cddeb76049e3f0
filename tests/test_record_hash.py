"""A record's hash covers what executes in a proof, and nothing else."""

from pathlib import Path

import pytest

from tools.evidence import code
from tools.evidence.records import Record
from tools.stacks.environment import ROOT

A_PATCH = "deepspeed-zero2-accumulation"
PACKAGE = "src/trainfix"
ITS_FILE = f"{PACKAGE}/patches/deepspeed/zero2_accumulation.py"


@pytest.fixture
def edit(monkeypatch):
    """Show the hash another text of a file, which stays as it is on disk."""

    def show(name, old, new):
        read, edited = Path.read_bytes, (ROOT / name).read_text().replace(old, new, 1).encode()
        assert edited != read(ROOT / name)
        monkeypatch.setattr(
            Path, "read_bytes", lambda path: edited if path == ROOT / name else read(path)
        )
        code.digest_of_standin.cache_clear()

    yield show
    code.digest_of_standin.cache_clear()


@pytest.mark.parametrize(
    "change",
    [
        (ITS_FILE, 'summary="', 'summary="In other words: '),
        (ITS_FILE, "limits=DISCARDS", 'limits="None."'),
        (ITS_FILE, ": Any", ": object"),
        (f"{PACKAGE}/patches/deepspeed/_ledger.py", "Call it on every", "Do so on every"),
        (f"{PACKAGE}/repros/kit/proof.py", "What runs of", "What the runs of"),
        (f"{PACKAGE}/__init__.py", '__version__ = "', '__version__ = "1'),
    ],
)
def test_prose_lapses_no_record(edit, change):
    before = code.digest_of(A_PATCH)
    edit(*change)
    assert code.digest_of(A_PATCH) == before


@pytest.mark.parametrize(
    "change",
    [
        (f"{PACKAGE}/repros/kit/proof.py", "if not wrong:", "if wrong:"),
        (f"{PACKAGE}/repros/kit/judge.py", "if claims:", "if False:"),
        (f"{PACKAGE}/repros/kit/driver.py", "signal.pause()", "break"),
        (f"{PACKAGE}/repros/kit/runner.py", '"0" if patched', '"1" if patched'),
        (f"{PACKAGE}/core/installer.py", "reversed(undos)", "undos"),
        ("tools/evidence/inside/examine.py", "selected - {patch.id}", "set()"),
    ],
)
def test_the_judge_and_the_machinery_lapse_every_record(edit, change):
    ids = [A_PATCH, "torch-histogram-low-precision", "lightning-async-checkpoint"]
    before = set(map(code.digest_of, ids))
    edit(*change)
    assert before.isdisjoint(map(code.digest_of, ids))


def test_a_stand_in_lapses_only_the_runs_that_used_it(edit):
    patch_id = "deepspeed-empty-param-group"
    before = set(Record(patch_id).conclusions)
    kept = {where for where in before if where.standin != "cuda"}
    edit("tools/standins/cuda/cuda_standin.py", "\ndef ", "\nchanged = 1\ndef ")
    assert kept and kept < before
    assert set(Record(patch_id).conclusions) == kept
