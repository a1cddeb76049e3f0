"""What `trainfix audit` concludes from the pins that it has read."""

import json
import random

import pytest
from packaging.specifiers import SpecifierSet

from tests.cli.support import findings, in_process
from tools.evidence.records import all_records
from trainfix import releases
from trainfix.audit import exposure, requirement
from trainfix.audit.environment import environments

CLOSED = releases("deepspeed", since="1.2", fixed="1.5")
OPEN = releases("deepspeed", since="1.2", open_through="1.5")
WITH_TORCH = CLOSED & releases("torch", since="2.6")
WITH_TRL = CLOSED & releases("trl", fixed="0.16")
AFFECTED, MAYBE, CLEAN = [True], [False], []


def audit(gate, *files):
    def pin(line):
        text = line.removeprefix("-c ")
        return requirement.parse(text, "here")._replace(constraint=text != line)

    return exposure.exposures(gate, environments([list(map(pin, f.split("\n"))) for f in files]))


@pytest.mark.parametrize(
    ("gate", "pins", "expected"),
    [
        (CLOSED, "deepspeed==1.2", AFFECTED),
        (CLOSED, "deepspeed==1.4.9+cu118", AFFECTED),
        (CLOSED, "deepspeed==1.1.9", CLEAN),
        (CLOSED, "deepspeed==1.5.0", CLEAN),
        (CLOSED, "deepspeed-kernels==1.3", CLEAN),
        (CLOSED, "deepspeed-mii==1.3", MAYBE),  # it brings DeepSpeed
        (CLOSED, "deepspeed==1.5.0a0+b6df043", MAYBE),
        (CLOSED, "deepspeed==1.5.0+1a2b3c4", MAYBE),
        (CLOSED, "deepspeed", MAYBE),
        (CLOSED, "deepspeed==1.3.*", AFFECTED),  # every release that it allows
        (CLOSED, "deepspeed>=1.2,<1.5", AFFECTED),
        (CLOSED, "deepspeed>=1.2,<=1.5", MAYBE),
        (CLOSED, "deepspeed<1.4", MAYBE),
        (OPEN, "deepspeed>=1.3", MAYBE),
        (CLOSED, "deepspeed>1.4.99", MAYBE),
        (CLOSED, "deepspeed>=1.5", CLEAN),
        (CLOSED, "git+https://example.com/deepspeed@v1.3", MAYBE),
        (CLOSED, "deepspeed\n-c deepspeed==1.3", AFFECTED),
        (CLOSED, "deepspeed\n-c deepspeed==1.5", CLEAN),
        (CLOSED, "-c deepspeed==1.3", MAYBE),
        (CLOSED, "deepspeed==1.3; os_name=='nt'", AFFECTED),
        (CLOSED, "deepspeed==1.3; os_name=='nt'\ndeepspeed==1.4; os_name!='nt'", AFFECTED),
        (CLOSED, "deepspeed==1.3; os_name=='nt'\ndeepspeed==1.5; os_name!='nt'", MAYBE),
        (CLOSED, "deepspeed\n-c deepspeed==1.5; os_name=='nt'", MAYBE),
        (OPEN, "deepspeed==1.5", AFFECTED),
        (OPEN, "deepspeed==1.6", MAYBE),
        (WITH_TORCH, "deepspeed==1.3\ntorch==2.6.0", AFFECTED),
        (WITH_TORCH, "deepspeed==1.3\n-c torch==2.6.0", AFFECTED),  # DeepSpeed brings torch
        (WITH_TORCH, "deepspeed==1.3\ntorch==2.5.1", CLEAN),
        (WITH_TORCH, "deepspeed==1.3", MAYBE),
        (WITH_TORCH, "torch==2.6.0", CLEAN),
        (WITH_TRL, "deepspeed==1.3", CLEAN),  # nothing brings trl
        (WITH_TORCH | CLOSED, "deepspeed==1.3", AFFECTED),
        (releases("tensorboardX", fixed="3"), "tensorboardx==2.5", AFFECTED),
        (releases("our_lib", fixed="3"), "Our.Lib==2.5", AFFECTED),
    ],
    ids=str,
)
def test_verdict(gate, pins, expected):
    assert [finding.certain for finding in audit(gate, pins)] == expected


def test_a_range_that_allows_an_affected_release_is_always_reported():
    randomly = random.Random(5)
    affected = [f"1.{minor}.{micro}" for minor in (2, 3, 4) for micro in range(5)]

    def clause():
        version = f"{randomly.randint(0, 2)}.{randomly.randint(0, 6)}"
        if randomly.random() < 0.3:
            return f"{randomly.choice(['==', '!='])}{version}.*"
        operator = randomly.choice(["<", "<=", ">", ">=", "~=", "!="])
        return operator + version + randomly.choice(["", ".0", ".3"])

    ranges = (",".join(clause() for _ in range(randomly.randint(1, 3))) for _ in range(600))
    exposed = [span for span in ranges if list(SpecifierSet(span).filter(affected))]
    assert len(exposed) > 100
    assert [specifier for specifier in exposed if not audit(CLOSED, f"deepspeed{specifier}")] == []
    certain = [span for span in exposed if audit(CLOSED, f"deepspeed{span}")[0].certain]
    clean = ["0.9", "1.1.9", "1.5.0", "1.5.3", "1.6", "2.0", "9"]
    assert certain and [span for span in certain if list(SpecifierSet(span).filter(clean))] == []


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (CLOSED, {"deepspeed": "1.5"}),
        (OPEN, {}),
        (WITH_TRL, {"deepspeed": "1.5", "trl": "0.16"}),
        (CLOSED | releases("deepspeed", since="1.5", fixed="1.7"), {"deepspeed": "1.7"}),
        (CLOSED | releases("deepspeed", since="1.6", fixed="1.7"), {"deepspeed": "1.5"}),
        (releases("deepspeed", fixed="1.1") | OPEN, {}),
    ],
    ids=str,
)
def test_the_nearest_fix_is_a_later_release_without_the_bug(gate, expected):
    [finding] = audit(gate, "deepspeed==1.3\ntrl==0.15")
    assert finding.fixed_in == expected


def test_files_are_one_environment_unless_they_contradict_each_other():
    assert [
        found.certain for found in audit(WITH_TORCH, "deepspeed==1.3", "torch==2.6")
    ] == AFFECTED
    assert audit(WITH_TORCH, "deepspeed==1.3\ntorch==2.5", "deepspeed==1.5\ntorch==2.6") == CLEAN


def test_a_range_beyond_every_known_bug_is_still_not_clean(toy):
    done = toy.trainfix("audit", toy.write("pins.txt", "toylib>=3"))
    assert done.returncode == 1
    assert "may be affected" in done.stdout and "toylib>=3" in done.stdout
    assert "No known bug" not in done.stdout


def test_a_library_that_is_needed_but_not_listed_is_named(tmp_path):
    (tmp_path / "pins").write_text("trl==0.9.6")
    unlisted = json.loads(in_process("audit", "--json", tmp_path / "pins").stdout)["unlisted"]
    assert "torch" in unlisted


def test_it_agrees_with_the_runs_on_real_releases(tmp_path):
    checked = 0
    for record in all_records():
        for where in record.ci:
            pins = {name: found for name, found in record.versions(where).items() if found}
            (tmp_path / "pins").write_text("".join(f"{pin}=={pins[pin]}\n" for pin in pins))
            found = findings(in_process("audit", "--json", tmp_path / "pins"))
            is_finding = getattr(record.patch, "is_finding", True)  # a table of rows is none
            expected = "affected" if is_finding and record.conclusions[where].unpatched else None
            assert found.get(record.patch.id, {}).get("verdict") == expected, (record.path, where)
            checked += 1
    assert checked
