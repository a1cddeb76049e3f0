import pytest

from tools.upstream_tests import __main__ as command
from tools.upstream_tests.tally import BROKEN, CURED, EXPLAINED, Outcome, compare

PASSED, FAILED, SKIPPED = map(Outcome, ("passed", "failed", "skipped"))


def test_a_test_that_stops_passing_is_broken_unless_a_reason_is_stated():
    before = dict.fromkeys(["same", "fails", "skips", "lost", "known[1]", "known[2]"], PASSED)
    after = {"same": PASSED, "fails": FAILED, "skips": SKIPPED, "known[1]": FAILED}
    kinds = compare({**before, "bug": FAILED}, {**after, "bug": PASSED}, {"known": "why"})
    assert kinds == {
        "passed both ways": ["same"],
        BROKEN: ["fails", "skips", "lost", "known[2]"],
        EXPLAINED: ["known[1]"],
        CURED: ["bug"],
    }


@pytest.mark.parametrize(
    "folder, cause", [(".", "says 0.18.1"), ("tests", "says 0.18.1"), ("docs", "neither")]
)
def test_a_checkout_of_something_else_is_refused(folder, cause, tmp_path, capsys):
    (tmp_path / "tests/unit").mkdir(parents=True)
    (tmp_path / "tests/unit/common.py").touch()
    (tmp_path / "version.txt").write_text("0.18.1\n")
    assert command.main(["0.18.2", str(tmp_path / folder)]) == 2
    assert cause in capsys.readouterr().err
