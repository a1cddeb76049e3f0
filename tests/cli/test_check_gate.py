"""`trainfix check` as a gate: levels, `--ignore` and the reports. The job's notes are made up."""

import json
from xml.etree import ElementTree

import pytest

from tests.cli.support import assert_refused, in_process
from trainfix.checking.events import Batch, ForwardPass, Layers, Load, Plan, Process, Save, Texts
from trainfix.checking.records import Backward, LossTerm, RankStep, SchedulerState, Weight
from trainfix.cli import _job
from trainfix.cli.main import main

PATCH = "transformers-mean-of-means"


def step(number, counts=(10, 10), **fields):
    """Each micro-batch is averaged by itself."""
    terms = [LossTerm(True, count, 0.5, 0.5 / count, 0.5 / count) for count in counts]
    calls = [
        Backward(at, "train.py:1", "transformers", True, [term]) for at, term in enumerate(terms)
    ]
    return RankStep("w", number, "SGD", [Weight("w", is_reached=True)], [], calls, [], **fields)


@pytest.fixture
def check(monkeypatch, tmp_path):
    def run(events, *options, trouble=""):
        notes = Process(events=events, unapplied={PATCH: True})
        monkeypatch.setattr(_job, "watch", lambda *_: ([notes], trouble))
        reports = ["--json", tmp_path / "report.json", "--junit", tmp_path / "report.xml"]
        done = in_process("check", *reports, *options, "--", "job")
        report = json.loads((tmp_path / "report.json").read_text())
        return done, report, ElementTree.parse(tmp_path / "report.xml").find("testsuite")

    return run


def steps(*counts):
    return [step(number, counts) for number in (1, 2, 3)]


def test_an_error_fails(check):
    done, report, suite = check(steps(10, 30))
    (finding,) = report["findings"]
    assert (done.returncode, report["outcome"]) == (1, "findings")
    assert (finding["id"], finding["level"], finding["size"]) == ("mean-of-means", "error", 0.5)
    assert "Error mean-of-means, size 50%." in done.stdout
    assert suite.find("testcase[@name='loss']/failure").get("type") == "mean-of-means"
    assert suite.find("testcase[@name='mode']/skipped") is not None
    assert (suite.get("failures"), suite.get("errors")) == ("1", "0")


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--strict"], 1)])
def test_a_warning_fails_only_under_strict(check, options, code):
    done, report, suite = check(
        [*steps(10, 10), Load("Net", 2, True, False, True), step(4)], *options
    )
    assert (done.returncode, suite.get("failures")) == (code, str(code))
    assert (report["outcome"], report["rules"]["state"]["state"]) == ("warnings", "warning")
    assert done.stdout.startswith("trainfix check: 1 warning in 4 steps")


def test_a_warning_does_not_hide_that_the_job_died(check):
    events = [Load("Net", 2, True, False, True), step(1)]
    done, report, suite = check(events, trouble="it <died> \x1b[0m")
    assert (done.returncode, report["outcome"]) == (2, "could not check")
    assert suite.find("testcase[@name='job']/error").get("message") == "it <died> ?[0m"


@pytest.mark.parametrize(
    ("ignored", "code"), [("loss", 0), ("mean-of-means", 0), (PATCH, 0), ("rank-means", 1)]
)
def test_a_rule_a_finding_or_a_patch_is_ignored(check, ignored, code):
    done, report, _ = check(steps(10, 30), "--ignore", ignored)
    assert done.returncode == code, done
    assert report["rules"]["loss"]["state"] == ("broken" if code else "not checked")


@pytest.mark.parametrize(("length", "ids"), [(100, []), (400, ["schedule-length"])])
def test_a_schedule_is_held_to_the_plan(check, length, ids):
    states = [SchedulerState("LambdaLR 1", at, True, True, False, length) for at in range(3)]
    events = [Plan(100), *(step(state.count + 1, schedules=[state]) for state in states)]
    assert [finding["id"] for finding in check(events)[1]["findings"]] == ids


def test_bad_use_is_refused_before_the_job_starts(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "--ignore", "eval-mod", "--", "true"])
    assert "did you mean eval-mode?" in capsys.readouterr().err
    assert_refused(in_process("check", "--junit", tmp_path, "--", "true"), "cannot write")
    both = ["--junit", tmp_path / "x", "--json", tmp_path / "x"]
    assert_refused(in_process("check", *both, "--", "true"), "the same file")


def test_a_crash_does_not_pass_for_a_finding(monkeypatch):
    monkeypatch.setattr(_job, "watch", lambda *_: ([Process(events=[step(1, schedules=None)])], ""))
    done = in_process("check", "--", "job")
    assert done.returncode == 2 and "an error of its own" in done.stderr


def test_every_kind_of_event_comes_back_from_its_line():
    run = ForwardPass(1, 2.5, [Layers("w", ["drop"], "eval", True)], [Texts(9, 0, True)])
    events = [Plan(9), Load("Net", 1, False, False), Batch(0, 1, 0, 9, 2, False), run, step(1)]
    sent, received = Process(events=[*events, Save({"w": [1.0]})]), Process()
    received.add(sent.line())
    assert received == sent
