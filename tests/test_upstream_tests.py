import pytest

from tools.upstream_tests import __main__ as command
from tools.upstream_tests import finding, libraries
from tools.upstream_tests.offline import refuse_other_hosts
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
    assert command.main(["deepspeed", f"--checkout={tmp_path / folder}"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", libraries.names())
def test_a_checkout_and_its_tests_folder_are_both_taken(name, tmp_path):
    library = libraries.load(name)
    tests = tmp_path / library.folder
    (tests / library.landmark).parent.mkdir(parents=True)
    (tests / library.landmark).touch()
    for named in (tmp_path, tests):
        assert finding.tests_folder(library, named).resolve() == tests.resolve()


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["lightning"], "pass --checkout"),
        (["torch", "--release", "2.13.0"], "does not come from conda-forge"),
        (["deepspeed", "--release", "0.14.0"], "from 0.14.1 on"),
        (["peft", "--release", "newest"], "not a release number"),
    ],
)
def test_tests_that_cannot_be_had_are_refused(arguments, cause, capsys):
    assert command.main(arguments) == 2
    assert cause in capsys.readouterr().err


def test_the_audit_hook_lets_only_this_machine_through():
    refuse_other_hosts("socket.connect", (None, ("127.0.0.1", 80)))
    refuse_other_hosts("socket.connect", (None, "/a/unix/socket"))
    refuse_other_hosts("socket.getaddrinfo", ("localhost", 80))
    for event, arguments in [("getaddrinfo", ("other", 80)), ("connect", (None, ("other", 80)))]:
        with pytest.raises(ConnectionRefusedError):
            refuse_other_hosts(f"socket.{event}", arguments)
