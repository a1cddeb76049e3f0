import pytest

from tools.downstream import __main__ as command
from tools.downstream.programs import ACCUMULATED, CLIPPED, CONTROL, PROGRAMS
from trainfix.repros.kit.outcome import CRASH, RIGHT, SILENT, Outcome

IS_RIGHT = Outcome(ACCUMULATED, RIGHT, results=["bits"])
IS_WRONG, CRASHES = Outcome(ACCUMULATED, SILENT), Outcome(ACCUMULATED, CRASH)
CORRECTED = IS_RIGHT._replace(results=["other"], corrected=["a-patch"])


def failures(unpatched, defaults):
    remarks = PROGRAMS["trl-0.17"].remarks("", [unpatched, defaults])
    return [remark.kind for remark in remarks if remark.fails]


@pytest.mark.parametrize(
    "before, after, found",
    [
        (IS_RIGHT, IS_RIGHT, []),
        (IS_WRONG, CORRECTED, []),
        (IS_WRONG, IS_WRONG, []),
        (IS_RIGHT, CORRECTED, ["other-bits"]),
        (CRASHES, IS_WRONG, ["silenced"]),
        (CRASHES, CRASHES, ["same-failure"]),
        (IS_WRONG, IS_WRONG._replace(corrected=["a-patch"]), ["false-cure"]),
    ],
)
def test_what_a_case_shows(before, after, found):
    assert failures([before], [after]) == found


def test_a_factor_that_clipping_hid_may_be_corrected_but_not_spoilt():
    before = [IS_WRONG, IS_RIGHT._replace(case=CLIPPED)]
    assert failures(before, [IS_RIGHT, CORRECTED._replace(case=CLIPPED)]) == []
    assert failures(before, [IS_RIGHT, IS_WRONG._replace(case=CLIPPED)]) == ["spoilt"]


def test_a_reference_that_no_run_meets_fails_the_check():
    wrong = [IS_WRONG._replace(case=CONTROL)]
    assert failures(wrong, wrong) == ["still-wrong"]


def test_an_unknown_program_is_refused(capsys):
    with pytest.raises(SystemExit):
        command.main(["axolotl"])
    assert "there are: sentence-transformers-4" in capsys.readouterr().err
