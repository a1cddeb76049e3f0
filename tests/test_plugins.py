"""A team's own patch, in a real package that pip installs."""

import json
import shutil

import pytest

from tools.stacks.environment import ROOT, Environment

TOOLS = Environment("tools")
PATCH = "acmelib-mean-rounds-down"
SCRIPT = f"""
import trainfix
report = trainfix.apply()
import acmelib
print(acmelib.mean([1, 2]), {PATCH!r} in report and trainfix.status()[{PATCH!r}].state)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "tests/plugin", folder / "source")
    installed = TOOLS.run("-m", "pip", "install", "--no-deps", "--target", folder / "site", source)
    assert installed.returncode == 0, installed.stderr
    path = f"{folder / 'site'}:{ROOT / 'src'}"
    return lambda *arguments, **variables: TOOLS.run(*arguments, PYTHONPATH=path, **variables)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "1 False"),
        ({"TRAINFIX_PLUGINS": "1"}, "1.5 applied"),
        ({"TRAINFIX_PLUGINS": "1", "TRAINFIX_ACMELIB_MEAN_ROUNDS_DOWN": "0"}, "1 off"),
    ],
)
def test_it_is_loaded_only_when_asked_and_obeys_its_variable(run, variables, expected):
    done = run("-c", SCRIPT, **variables)
    assert done.stdout.strip() == expected, done.stderr
    assert "is not a trainfix variable" not in done.stderr


def test_a_broken_entry_point_is_reported_and_the_rest_still_work(run):
    done = run("-c", SCRIPT, TRAINFIX_PLUGINS="1")
    assert "acmelib-broken is failed" in done.stderr
    assert "No module named 'acme_fixes.missing'" in done.stderr


def test_status_lists_it(run):
    done = run("-m", "trainfix", "status", "--json", TRAINFIX_PLUGINS="1")
    states = {patch["id"]: patch["state"] for patch in json.loads(done.stdout)["patches"]}
    assert (states[PATCH], states["acmelib-broken"]) == ("pending", "failed")


@pytest.mark.parametrize(
    ("asked", "state"), [("1", "loaded"), ("", "ignored, for want of TRAINFIX_PLUGINS=1")]
)
def test_status_names_its_package_whether_it_is_loaded_or_not(run, asked, state):
    text = run("-m", "trainfix", "status", TRAINFIX_PLUGINS=asked).stdout
    assert f"plugin acme-fixes 1.0 is {state}" in text
    data = json.loads(run("-m", "trainfix", "status", "--json", TRAINFIX_PLUGINS=asked).stdout)
    ids = ["acmelib-broken", PATCH]
    expected = {"package": "acme-fixes", "version": "1.0", "loaded": bool(asked), "patches": ids}
    assert data["plugins"] == [expected]


def test_status_does_not_call_a_plugin_loaded_if_none_of_it_is(tmp_path):
    metadata = tmp_path / "gone-2.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: gone\nVersion: 2.0\n")
    (metadata / "entry_points.txt").write_text("[trainfix.patches]\ngone-bug = gone\n")
    path = f"{tmp_path}:{ROOT / 'src'}"
    text = TOOLS.run("-m", "trainfix", "status", PYTHONPATH=path, TRAINFIX_PLUGINS="1").stdout
    text = " ".join(text.split())
    assert "plugin gone 2.0 is not loaded" in text and "No module named 'gone'" in text


def test_a_pinned_default_set_leaves_it_on(run):
    done = run("-c", SCRIPT, TRAINFIX_PLUGINS="1", TRAINFIX_DEFAULTS="0.1.0")
    assert done.stdout.strip() == "1.5 applied", done.stderr


def test_verify_runs_its_reproducer(run):
    done = run("-m", "trainfix", "verify", "--json", PATCH, TRAINFIX_PLUGINS="1")
    (case,) = json.loads(done.stdout)["patches"][0]["cases"]
    assert (case["unpatched"]["verdict"], case["patched"]["verdict"]) == ("silent", "right")
    assert done.returncode == 0
