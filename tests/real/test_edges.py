"""Git builds of real releases get the hooks that their source needs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.real.edges import edges_of
from tests.real.support import INDEX, all_right, on
from tools.evidence import plan
from tools.evidence.records import all_records
from tools.stacks import build
from tools.stacks.environment import Environment
from trainfix.repros.kit import runner

SHOW_SIDES = """
import json, sys
from tests.real.edges import edges_of
from trainfix.core import gate, locate
package = sys.argv[1]
release = gate.parse(locate.version(package)).release
print(json.dumps([
    ["%s %s" % (edge, edge.changes), edge.is_in_source(package), release >= gate.release_of(edge)]
    for edge in edges_of(package)
]))
"""


def releases_with_edges():
    """Each library's release once, on a stack that CI has if there is one."""
    chosen, records = {}, [record for record in all_records() if edges_of(record.patch.library)]
    for ci in (True, False):
        for record in records:
            for where in record.ci if ci else plan.at_edges(record):
                library = record.patch.library
                case = on(where, library, where, ci=ci, id=f"{library}@{where}")
                chosen.setdefault((library, where.version(library)), case)
    return list(chosen.values())


@pytest.mark.parametrize(("library", "environment"), releases_with_edges())
def test_the_source_of_a_release_is_on_the_side_that_its_number_says(library, environment):
    done = environment.run("-c", SHOW_SIDES, library)
    assert done.returncode == 0, done.stderr
    sides = json.loads(done.stdout)
    assert sides and [edge for edge, by_source, by_number in sides if by_source != by_number] == []


@pytest.mark.old_stack
@pytest.mark.parametrize(
    ("patch", "source", "version"),
    [
        ("deepspeed-warmup-first-step", "0.15.2", "0.15.3+55f7f3789"),
        ("deepspeed-zero3-restored-hooks", "0.16.0", "0.16.4+3f2a9c1"),
        ("deepspeed-zero3-restored-hooks", "0.16.4", "0.16.4+3f2a9c1"),
    ],
)
def test_a_git_build_on_either_side_of_an_edge_is_cured(tmp_path, patch, source, version):
    pin = f"deepspeed=={source}"
    environment = Environment("torch-2.6", (pin,))
    env = environment.variables()
    shutil.copytree(Path(build.overlay("torch-2.6", pin), "deepspeed"), tmp_path / "deepspeed")
    with open(tmp_path / "deepspeed/git_version_info_installed.py", "a") as labels:
        labels.write(f"\nversion = {version!r}\n")
    env["PYTHONPATH"] = f"{tmp_path}{os.pathsep}{env['PYTHONPATH']}"
    run = runner.run(INDEX.reproducer(patch), [patch], python=environment.python, env=env)
    all_right(run)
    assert run[0].states == [[patch, "applied", f"deepspeed {version} has the bug"]]
