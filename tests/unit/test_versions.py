"""Finding the installed version, and the evidence for a build that it does not place."""

import json
import sys

import pytest

from trainfix.core import locate
from trainfix.core.fingerprint import Fingerprint


def metadata(world, folder, version):
    world.write(f"{folder}/METADATA", f"Name: fakelib\nVersion: {version}\n")


def test_the_imported_package_outranks_its_metadata(world):
    world.write("fakelib/__init__.py", "__version__ = '.'.join('15')")
    metadata(world, "FakeLib-9.0.dist-info", "9.0")
    assert locate.version("fakelib") == "9.0"
    assert "fakelib" not in sys.modules
    world.load()
    assert locate.version("fakelib") == "1.5"


def test_the_last_version_that_the_source_assigns_counts(world):
    world.write("fakelib/__init__.py", "__version__ = 'dev'\n__version__ = '1.5'\n")
    assert locate.version("fakelib") == "1.5"


def test_metadata_of_a_shadowed_install_does_not_count_unless_it_is_editable(world):
    world.write("fakelib/__init__.py")
    metadata(world, "site/fakelib-9.0.dist-info", "9.0")
    sys.path.append(str(world.root / "site"))
    assert locate.version("fakelib") == ""
    link = json.dumps({"url": world.root.as_uri(), "dir_info": {"editable": True}})
    world.write("site/fakelib-9.0.dist-info/direct_url.json", link)
    assert locate.version("fakelib") == "9.0"


def test_leftovers_of_two_installs_give_no_version(world):
    world.write("fakelib/__init__.py")
    metadata(world, "fakelib-1.0.dist-info", "1.0")
    metadata(world, "fakelib-2.0.dist-info", "2.0")
    assert locate.version("fakelib") == ""


def test_a_bare_folder_is_not_an_installed_package(world):
    world.patch("bug")
    (world.root / "fakelib/__init__.py").unlink()
    assert world.apply()["fakelib-bug"].reason == "fakelib is not installed"
    world.load()
    assert world.entry("bug").state == "not-needed"


def test_an_unaffected_release_is_left_unwrapped(world):
    world.library("2.0")
    world.patch("bug")
    assert world.apply()["fakelib-bug"].state == "not-needed"
    assert not hasattr(world.load().add, "__wrapped__")


@pytest.mark.parametrize(
    ("probe", "state"),
    [("lambda: True", "applied"), ("lambda: False", "not-needed"), ("lambda: 1 / 0", "unverified")],
)
def test_a_probe_decides_a_build_at_the_edge(world, probe, state):
    world.library("2.0a0+3f2a9c1")
    world.patch("bug", options=f"probe={probe}")
    world.apply()
    assert world.load().add(3, 2) == ([1, "bug"] if state == "applied" else [1])
    assert world.entry("bug").state == state


def test_a_patch_is_not_probed_again_once_it_has_cured_the_bug(world):
    world.library("2.0rc1")
    world.patch("bug", options="probe=lambda: __import__('fakelib').add(3, 2) == [1]")
    world.load()
    world.apply()
    assert world.apply()["fakelib-bug"].state == "applied"


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("    return [a - b]", "    # a comment\n\n    return [a - b]", "applied"),
        ('["count"]', '["elsewhere"]', "applied"),
        ("a - b", "a + b", "unverified"),
    ],
)
def test_a_fingerprint_follows_the_faulty_code_alone(world, old, new, state):
    world.library("2.0rc1")
    digest = Fingerprint("fakelib.maths:add", digests=[]).digest()
    world.patch(
        "bug", options=f"fingerprint=Fingerprint('fakelib.maths:add', digests=[{digest!r}])"
    )
    source = (world.root / "fakelib/maths.py").read_text()
    world.write("fakelib/maths.py", source.replace(old, new))
    world.apply()
    world.load()
    assert world.entry("bug").state == state
