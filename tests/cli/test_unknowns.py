"""What the commands say of releases that were not tested, and of faults that have no patch."""

import json

import pytest

from tests.cli.support import in_process
from tests.cli.toy import MEAN

FAULT = "toylib-lost-mode"


def as_json(toy, *arguments, **variables):
    done = toy.trainfix(*arguments, "--json", **variables)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(("version", "state"), [("0.7", "not-tested"), ("0.4", "not-needed")])
def test_a_release_older_than_the_tests_is_not_told_that_it_lacks_the_bug(toy, version, state):
    toy.install_toylib(version)
    untested = state == "not-tested"
    code, status = as_json(toy, "status", "--check")
    assert (code, {patch["id"]: patch["state"] for patch in status["patches"]}[MEAN]) == (0, state)
    code, verified = as_json(toy, "verify", MEAN)
    assert (code, verified["patches"][0]["verdict"]) == (0, state)
    assert (state in toy.trainfix("verify").stdout) == untested
    explained = as_json(toy, "explain", MEAN)[1]
    assert explained["applies"] is (None if untested else False)
    assert explained["not_tested"] == "toylib>=0.5,<1.0"
    assert ("applies here: not tested" in toy.trainfix("explain", MEAN).stdout) == untested

    pins = toy.write("pins.txt", f"toylib=={version}")
    code, audited = as_json(toy, "audit", pins)
    assert (code, audited["findings"]) == (int(untested), [])
    assert [entry["id"] for entry in audited["not_tested"]] == [MEAN] * untested
    assert ("No known bug" in toy.trainfix("audit", pins).stdout) != untested


def test_an_untested_release_can_be_forced_and_verified(toy):
    toy.install_toylib("0.7")
    verified = as_json(toy, "verify", TRAINFIX_TOYLIB_WRONG_MEAN="force")[1]
    assert [patch["verdict"] for patch in verified["patches"]] == ["fixed"]


@pytest.mark.parametrize(
    ("version", "verdicts"),
    [("2.5.1", ["affected"]), ("2.6rc1", ["may-be-affected"]), ("2.6", []), ("2.4", [])],
)
def test_status_and_audit_warn_of_a_fault_that_has_no_patch(toy, version, verdicts):
    toy.install_toylib(version)
    pins = toy.write("pins.txt", f"toylib=={version}")
    for command, exit_code in [(["status", "--strict"], 0), (["audit", pins], len(verdicts))]:
        code, data = as_json(toy, *command)
        assert (code, [fault["verdict"] for fault in data["faults"]]) == (exit_code, verdicts)
        text = toy.trainfix(*command).stdout
        parts = [FAULT, "no patch", "mode() forgets ties. Count them yourself."]
        assert [part in text for part in parts] == [bool(verdicts)] * 3
    assert ("No known bug" in text) == (not verdicts)


def test_old_deepspeed_is_warned_of_both(tmp_path):
    (tmp_path / "pins").write_text("deepspeed==0.3.16")
    data = json.loads(in_process("audit", "--json", tmp_path / "pins").stdout)
    assert "deepspeed-offload-accumulation" in [entry["id"] for entry in data["not_tested"]]
    faults = {fault["id"]: fault for fault in data["faults"]}
    assert faults["deepspeed-integer-params-refused"]["fixed_in"] == {"deepspeed": "0.12.3"}


def test_the_newest_deepspeed_is_warned_of_its_open_faults(tmp_path):
    (tmp_path / "pins").write_text("deepspeed==0.20.3")
    faults = json.loads(in_process("audit", "--json", tmp_path / "pins").stdout)["faults"]
    listed = {"deepspeed-zero2-autograd-grad-crash"}
    assert listed <= {fault["id"] for fault in faults if fault["verdict"] == "affected"}


def test_a_fault_can_be_explained(toy):
    assert "Count them yourself." in toy.trainfix("explain", FAULT).stdout
    assert as_json(toy, "explain", FAULT)[1]["affects"] == "toylib>=2.5,<2.6"
