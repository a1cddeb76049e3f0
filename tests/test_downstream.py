import pytest

from tools.downstream import __main__ as command
from tools.downstream.programs import ACCUMULATED, CLIPPED, CONTROL, PROGRAMS
from tools.grid.suite import CLAIM
from trainfix.repros.kit.outcome import CRASH, RIGHT, SILENT, Outcome
from trainfix.repros.kit.supervisor import OUTPUT_BYTES

IS_RIGHT, IS_WRONG, CRASHES = (Outcome(ACCUMULATED, verdict) for verdict in (RIGHT, SILENT, CRASH))
OTHER_BITS = IS_RIGHT._replace(results=["other"])


def claiming(outcome):
    return outcome._replace(output=f"a-patch {CLAIM}.")


def findings(unpatched, defaults):
    return [kind for kind, _ in PROGRAMS["trl-0.17"].findings("", [unpatched, defaults])]


@pytest.mark.parametrize(
    "before, after, found",
    [
        (IS_RIGHT, IS_RIGHT, []),
        (IS_WRONG, claiming(OTHER_BITS), []),
        (CRASHES, OTHER_BITS, []),
        (IS_WRONG, IS_WRONG, ["not cured"]),
        (IS_RIGHT, IS_WRONG, ["HARMED"]),
        (IS_RIGHT, CRASHES, ["HARMED"]),
        (IS_RIGHT, OTHER_BITS, ["HARMED"]),
        (CRASHES, IS_WRONG, ["CRASH HIDDEN"]),
        (CRASHES, CRASHES, ["DOES NOT RUN"]),
        (IS_RIGHT, claiming(IS_RIGHT), ["FALSELY CLAIMED"]),
        (IS_WRONG, claiming(IS_WRONG), ["FALSELY CLAIMED"]),
        (
            IS_WRONG,
            IS_WRONG._replace(triggered=["a"], output="." * OUTPUT_BYTES),
            ["FALSELY CLAIMED"],
        ),
    ],
)
def test_what_a_case_shows(before, after, found):
    assert findings([before], [after]) == found


def test_a_factor_that_clipping_hid_may_be_corrected_but_not_spoilt():
    before = [IS_WRONG, IS_RIGHT._replace(case=CLIPPED)]
    assert findings(before, [IS_RIGHT, claiming(OTHER_BITS)._replace(case=CLIPPED)]) == []
    assert findings(before, [IS_RIGHT, IS_WRONG._replace(case=CLIPPED)]) == ["HARMED"]


def test_a_reference_that_no_run_meets_fails_the_check():
    wrong = [IS_WRONG._replace(case=CONTROL)]
    assert findings(wrong, wrong) == ["UNEXPLAINED"]


def test_an_unknown_program_is_refused(capsys):
    with pytest.raises(SystemExit):
        command.main(["axolotl"])
    assert "there are: sentence-transformers-4" in capsys.readouterr().err
