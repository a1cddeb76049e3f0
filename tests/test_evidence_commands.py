"""A new library goes through `new`, `prove` and `watch`, in a copy of the project.

The library is made up, and its releases are wheels in a local folder.
"""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tools.stacks import cache
from tools.stacks.environment import ROOT
from trainfix import __version__

ID = "meanlib-floor-division"
PATCH, REPRODUCER = (
    f"src/trainfix/{folder}/meanlib/floor_division.py" for folder in ("patches", "repros")
)
RELEASES = [f"1.{minor}" for minor in range(17)]
BUGGY = [*RELEASES[5:], "1.17"]
FIX = """
    exact = sum(*args) / len(*args)
    if original(*args) != exact:
        patch.trigger()
    return exact
"""
CASES = """
import meanlib
from trainfix.repros.kit.reproducer import Reproducer, require
repro = Reproducer()
repro.case("halves")(lambda rank: require(meanlib.mean([1, 2]) == 1.5, "it is rounded"))
repro.case("whole", healthy=True)(lambda rank: float(meanlib.mean([1, 3])))
"""


class Project:
    def __init__(self, folder):
        self.root, self.wheels = folder / "project", folder / "wheels"

    def dev(self, *arguments):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(self.wheels))
        env.update(STACKS_DIR=str(self.wheels.with_name("stacks")))
        command = [sys.executable, "dev.py", *arguments]
        return subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)

    def publish(self, release):
        info = f"meanlib-{release}.dist-info"
        divide = "//" if release in BUGGY else "/"
        files = {
            "meanlib.py": f"def mean(values):\n    return sum(values) {divide} len(values)\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: meanlib\nVersion: {release}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        self.wheels.mkdir(exist_ok=True)
        with zipfile.ZipFile(self.wheels / f"meanlib-{release}-py3-none-any.whl", "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    @property
    def entry(self):
        return (self.root / "docs/patches/meanlib.md").read_text()


def copy_of_the_checkout(folder):
    project = Project(folder)
    for name in ("src", "tools", "evidence", "tests"):
        shutil.copytree(ROOT / name, project.root / name, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "dev.py", project.root)
    (folder / "stacks").mkdir()
    (folder / "stacks/tools").symlink_to(cache.root() / "tools")
    return project


def fill_in(project):
    """What its author would write, but for a gate that starts too late."""
    (project.root / "evidence/meanlib/releases.toml").write_text(
        f"sample_every = 16\n[releases]\ntools = {RELEASES}\n"
    )
    project.edit("src/trainfix/patches/meanlib/_library.py", '"1.0"', '"1.16"')
    project.edit(f"evidence/meanlib/{ID}.toml", '"1.0"', '"1.16"')
    project.edit(PATCH, "meanlib:TODO", "meanlib:mean")
    project.edit(PATCH, 'since="1.0"', 'since="1.12"')
    project.edit(PATCH, "\n    return original(*args, **kwargs)\n", FIX)
    (project.root / REPRODUCER).write_text(CASES)


@pytest.fixture
def project(tmp_path):
    return copy_of_the_checkout(tmp_path)


def test_from_a_new_library_to_a_fix_upstream(project):
    for release in RELEASES:
        project.publish(release)
    assert project.dev("new", ID).returncode == 0
    assert f'default_since="{__version__}"' in (project.root / PATCH).read_text()
    fill_in(project)

    wrong_gate = project.dev("prove", ID)
    assert wrong_gate.returncode == 1, wrong_gate.stderr
    assert "the bug is absent from 1.0, there from 1.5" in wrong_gate.stdout
    assert "meanlib==1.14" not in wrong_gate.stderr, "it bisects, and does not run every release"

    project.edit(PATCH, 'since="1.12"', 'since="1.5"')
    proved = project.dev("prove", ID)
    assert proved.returncode == 0, proved.stdout + proved.stderr
    assert "*silent, and cured*: 1.5, 1.16\n  - *unaffected*: 1.0, 1.4\n" in project.entry
    digests = proved.stdout.partition("affected digests ")[2].partition("\n")[0]
    project.edit(PATCH, "digests=[]", f"digests={digests}")
    project.edit(PATCH, "# TODO: correct", "# Correct")
    assert project.dev("prove", ID).stderr == "", "neither of those edits calls for a run"

    assert project.dev("watch", "meanlib").stdout.endswith("No edit is due.\n")
    project.publish("1.17")
    project.publish("1.18")
    watched = project.dev("watch", "meanlib")
    assert watched.returncode == 1, watched.stderr
    assert f"{ID} on 1.17: still open\n  {ID} on 1.18: fixed upstream\n" in watched.stdout
    assert 'fixed="1.18"' in watched.stdout and 'NEWEST = "1.18"' in watched.stdout

    for name, old, new in [
        (REPRODUCER, "== 1.5", "> 0"),
        ("src/trainfix/repros/kit/reproducer.py", "if not holds", "if False"),
        (PATCH, "return exact", "return original(*args)"),
    ]:
        assert project.dev("catalogue").returncode == 0 and "Run on:" in project.entry
        project.edit(name, old, new)
        assert project.dev("catalogue").returncode == 0
        assert "Unproved" in project.entry and "Run on:" not in project.entry, name
        if name != PATCH:
            project.edit(name, new, old)
    gutted = project.dev("prove", ID)
    assert gutted.returncode == 1 and "not cured" in gutted.stdout
    assert "and cured" not in project.entry


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["new", "deepspeed-zero2-accumulation"], "already"),
        (["new", "torch-../escape"], "is not LIBRARY-BUG"),
        (["new", "torch"], "is not LIBRARY-BUG"),
        (["prove", "deepspeed-zero2-acumulation"], "did you mean 'deepspeed-zero2-accumulation'"),
        (["sweep", "scipy"], "'scipy' is none of the libraries"),
        (["watch", "scipy"], "'scipy' is none of the libraries"),
        (["on", "torch-9", "x.py"], "no stack is named 'torch-9'"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(project, arguments, cause):
    before = sorted(project.root.rglob("*.[pt]*[yl]"))
    done = project.dev(*arguments)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr
    assert sorted(project.root.rglob("*.[pt]*[yl]")) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("torch/torch-load-assign-frozen.toml", "ci =", "cl =", "torch-load-assign-frozen.toml"),
        ("torch/torch-load-assign-frozen.toml", "ci = [", "ci = ", "torch-load-assign-frozen.toml"),
        ("stacks/default.toml", '"pillow"', '"pillow", "scipy"', "python dev.py lock default"),
    ],
)
def test_damaged_data_is_named(project, name, old, new, cause):
    project.edit(f"evidence/{name}", old, new)
    done = project.dev("catalogue")
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("torch-lost-rate", ["torch-lost-rate"]),
        ("pytorch-lightning-lost-rate", ["lightning-lost-rate", "pytorch-lightning-lost-rate"]),
    ],
)
def test_a_new_bug_is_one_declaration_one_reproducer_and_a_record_for_each_id(project, name, ids):
    def files():
        found = (
            path for path in project.root.rglob("*.*") if path.suffix in (".py", ".toml", ".txt")
        )
        return {path: path.read_bytes() for path in found}

    before = files()
    assert project.dev("new", name).returncode == 0
    after = files()
    assert before.items() <= after.items() and len(after) == len(before) + 2 + len(ids)
    assert project.dev("catalogue").returncode == 0
    catalogue = (project.root / "docs/patches.md").read_text()
    assert all(f"[{patch_id}]" in catalogue for patch_id in ids)
