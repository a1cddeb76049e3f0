"""Whatever goes wrong, the import works and the report is true."""

import compileall
import sys
import zipfile

import pytest

from trainfix import PatchError

RAISES = """
@patch.{kind}("fakelib")
def broken(*module):
    raise OSError("no space left")
    yield
"""
FAULTS = {
    "missing function": ("patch.wrap('fakelib.maths:gone')(print)", "does not exist"),
    "renamed class": ("patch.wrap('fakelib.maths:Gone.count')(print)", "does not exist"),
    "missing module": ("patch.wrap('fakelib.gone:f')(print)", "fakelib.gone does not exist"),
    "not a function": ("patch.wrap('fakelib:__version__')(print)", "not callable"),
    "renamed parameter": (
        "patch.wrap('fakelib.maths:Counter.count')(lambda original, self, step=1: 0)",
        "takes (self, by)",
    ),
    "new parameter": (
        "patch.wrap('fakelib.maths:Counter.count')(lambda original, self: 0)",
        "takes (self, by)",
    ),
    "dropped parameter": (
        "patch.wrap('fakelib.maths:Counter.count')(lambda original, self, by, more: 0)",
        "takes (self, by)",
    ),
    "setup raises": (RAISES.format(kind="setup"), "OSError: no space left"),
    "around_import raises": (RAISES.format(kind="around_import"), "OSError: no space left"),
    "patch file raises": ("1 / 0", "ZeroDivisionError"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_patch_that_cannot_install_is_rolled_back_whole_and_reported(world, caplog, fault):
    code, reason = FAULTS[fault]
    world.patch("broken", "fakelib.maths:add", code=code)
    world.patch("sound")
    world.apply()
    assert world.load().add(3, 2) == [1, "sound"]
    entry = world.entry("broken")
    assert entry.state == "failed"
    assert reason in entry.reason
    world.apply()
    assert world.load().add(3, 2) == [1, "sound"]
    assert [record.name for record in caplog.records] == ["trainfix"]
    assert reason in caplog.text


@pytest.mark.parametrize("imported", [True, False])
def test_strict_mode_raises(world, imported):
    world.patch("broken", "fakelib.maths:gone")
    with pytest.raises(PatchError, match="fakelib-broken is failed"):
        if imported:
            world.load()
        world.apply(strict=True)
        world.load()


def test_a_late_failure_rolls_back_the_patch_and_those_that_need_it(world):
    world.write("fakelib/late.py")
    code = "patch.wrap('fakelib.late:gone', optional=True)(print)"
    world.patch("root", "fakelib.maths:add", code=code)
    world.patch("leaf", options="needs=['fakelib-root']")
    world.apply()
    assert world.load().add(3, 2) == [1, "leaf", "root"]
    world.load("fakelib.late")
    assert world.load().add(3, 2) == [1]
    assert world.entry("leaf").state == world.entry("root").state == "failed"


def test_a_library_with_no_source(world):
    world.patch("bug")
    compileall.compile_dir(str(world.root / "fakelib"), legacy=True, quiet=1)
    for source in (world.root / "fakelib").glob("*.py"):
        source.unlink()
    world.apply()
    assert world.load().add(3, 2) == [1, "bug"]


def test_a_library_and_patches_inside_a_zip_file(world):
    world.patch("bug")
    with zipfile.ZipFile(str(world.root / "all.zip"), "w") as archive:
        for file in list(world.root.rglob("*.py")):
            archive.write(str(file), str(file.relative_to(world.root)))
    sys.path[0] = str(world.root / "all.zip")
    world.apply()
    assert world.load().add(3, 2) == [1, "bug"]
    assert "all.zip" in world.load().__file__


def test_a_library_with_no_version_anywhere_is_unverified(world, caplog):
    world.patch("bug")
    world.write("fakelib/__init__.py", "from fakelib.maths import add")
    world.apply()
    assert world.load().add(3, 2) == [1]
    assert world.entry("bug").state == "unverified"
    assert "TRAINFIX_FAKELIB_BUG=force" in caplog.text
