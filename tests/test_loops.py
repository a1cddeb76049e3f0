"""The parts of the loop generator that need no framework."""

import subprocess
import sys
import time

import pytest

from tools.loops import __main__ as command
from tools.loops import controls
from tools.loops.generate import generate
from tools.loops.inside.stillness import Stillness
from tools.loops.jobs import CHOICES, FRAMEWORKS
from tools.loops.loop import Loop
from tools.loops.registry import KINDS, Place
from tools.loops.schedule import schedule
from tools.loops.search import search
from tools.loops.shrink import shrink
from tools.loops.spelling import SpellingError
from tools.loops.verdicts import VIOLATIONS, Result, Trial

NEWEST = (0, 20, 3)
RIGHT = Result("right", readings={"weights": [1.0]})
WRONG = Result("silent", readings={"weights": [2.0]}, wrong=["weights"])
CRASH, HANG = Result("crash", "IndexError: 3"), Result("hang")
REFUSAL = Result("refusal", "use engine.backward")


@pytest.fixture(scope="module")
def loops():
    return [
        generate(str(seed), framework, NEWEST) for framework in FRAMEWORKS for seed in range(600)
    ]


def test_a_seed_always_gives_the_same_loop(loops):
    assert loops[:50] == [generate(str(seed), FRAMEWORKS[0], NEWEST) for seed in range(50)]
    assert len(set(loops)) > 0.99 * len(loops)


def test_a_loop_is_read_back_from_its_spelling(loops):
    assert [Loop.parse(str(loop)) for loop in loops] == loops


def test_every_choice_is_drawn(loops):
    for field, values in CHOICES.items():
        assert {getattr(loop.job, field) for loop in loops} == set(values)
    for kind in KINDS.values():
        drawn = [
            operation
            for loop in loops
            for operation in loop.operations
            if operation.name == kind.name
        ]
        assert drawn, kind.name
        for name, values in kind.choices.items():
            assert {operation.arguments[name] for operation in drawn} == set(values), kind.name


def test_an_old_release_gets_only_what_it_has():
    spelt = " ".join(str(generate(str(seed), "deepspeed", (0, 4, 0))) for seed in range(300))
    assert "stage=2" in spelt
    assert not [new for new in ("stage=3", "bf16", "no-sync", "loop=tensor") if new in spelt]


def test_every_step_has_all_its_micro_batches(loops):
    for loop in loops:
        for cut in range(len(loop.operations)):
            actions = schedule(Loop(loop.job, loop.operations[:cut] + loop.operations[cut + 1 :]))
            letters = {Place.BATCH: "b", Place.STEP: "s"}
            shape = "".join(letters.get(action.operation.kind.place, "") for action in actions)
            assert shape == ("b" * loop.job.accumulation + "s") * max(shape.count("s"), 1)


@pytest.mark.parametrize(
    "short, whole",
    [
        (": discard", "discard batch step"),
        ("accumulation=2 : batch evaluate read-grads", "batch evaluate batch read-grads step"),
        ("accumulation=2 : batch freeze penalty", "batch batch step freeze penalty batch step"),
        (": batch evaluate", "batch evaluate step"),
        ("framework=accelerate : batch evaluate", "batch step evaluate"),
    ],
)
def test_what_a_loop_omits_is_filled_in(short, whole):
    assert " ".join(str(action.operation) for action in schedule(Loop.parse(short))) == whole


@pytest.mark.parametrize(
    "text, cause",
    [
        ("stage=2 step", "not spelt like"),
        ("stage=2 :", "not spelt like"),
        ("stag=2 : step", "no 'stag'"),
        ("stage=4 : step", "it can be 0, 1, 2, 3"),
        (": stride", "no operation"),
        (": discard(loss=inf)", "it can be finite, nan"),
        (": step(twice=yes)", "it has none"),
    ],
)
def test_a_misspelt_loop_is_refused(text, cause):
    with pytest.raises(SpellingError, match=cause):
        Loop.parse(text)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["0.18.2", "--source", "no-such-commit"], "neither a folder"),
        (["0.18.2", "--replay", ": stride"], "no operation"),
        (["0.18.2", "--figures", "no/such/folder.json"], "no folder"),
    ],
)
def test_the_command_refuses_bad_input_before_it_starts(arguments, cause, capsys):
    assert command.main(arguments) == 2
    assert cause in capsys.readouterr().err


def test_a_trial_asks_the_judge_and_also_minds_each_reading():
    assert Trial(WRONG, REFUSAL).finding == "refused"
    assert Trial(RIGHT, RIGHT._replace(readings={"weights": [1.0 + 2e-16]})).finding == "other-bits"
    assert Trial(WRONG, WRONG).finding == "still-wrong"
    assert Trial(WRONG._replace(wrong=["evaluate"]), WRONG).finding == "spoilt"
    assert {"spoilt", "other-bits"} <= set(VIOLATIONS)


def test_other_bits_are_put_down_to_fp16_only_if_it_was_sent_and_one_patch_is_the_cause():
    rounded = RIGHT._replace(sent_fp16=True)
    exact = RIGHT._replace(readings={"weights": [1.0001]}, corrected=[controls.UNROUNDS])

    def excused(unpatched=rounded, patched=exact, without=rounded, spelled="stage=2 : step"):
        trial, control = Trial(unpatched, patched), {controls.UNROUNDS: Trial(rounded, without)}
        return controls.was_rounded_to_fp16(Loop.parse(spelled), trial, control.get)

    assert excused()
    assert not excused(spelled="stage=2 precision=fp16 : step")
    assert not excused(unpatched=RIGHT)
    assert not excused(patched=exact._replace(sent_fp16=True))
    assert not excused(patched=exact._replace(corrected=[controls.UNROUNDS, "a"]))
    assert not excused(without=exact._replace(corrected=[]))
    assert not excused(without=rounded._replace(corrected=["a"]))


def test_other_bits_are_excused_only_if_the_same_patch_cures_the_unclipped_loop():
    def hidden(spelled, control, by=("a",)):
        trial = Trial(RIGHT, RIGHT._replace(corrected=by))
        return controls.is_hidden_by_clipping(Loop.parse(spelled), trial, lambda loop: control)

    cured = Trial(WRONG, RIGHT._replace(corrected=["a"]))
    assert hidden("clipping=yes : step", cured)
    assert not hidden(": step", cured)
    assert not hidden("clipping=yes : step", cured, by=())
    assert not hidden("clipping=yes : step", cured, by=("a", "b"))
    assert not hidden("clipping=yes : step", cured._replace(unpatched=RIGHT))
    assert not hidden("clipping=yes : step", cured._replace(unpatched=CRASH))


def test_a_false_cure_is_put_down_to_a_late_apply_only_if_an_early_one_cures_it():
    def excused(spelled, patched_early):
        control = {Loop.parse(": step step"): Trial(WRONG, patched_early)}
        return controls.was_applied_too_late(Loop.parse(spelled), control.get)

    assert excused(": step apply step", RIGHT)
    assert not excused(": step apply step", WRONG)
    assert not excused(": step step", RIGHT)


def discards_nan_under_zero(loop):
    nans = [operation for operation in loop.operations if operation.arguments.get("loss") == "nan"]
    return bool(nans and loop.job.stage)


def test_shrinking_keeps_only_what_matters():
    long = "stage=3 ranks=3 offload=yes : step penalty discard(by=optimizer,loss=nan) load step"
    short = shrink(Loop.parse(long), NEWEST, discards_nan_under_zero)
    assert str(short) == "stage=1 : discard(loss=nan)"


class MadeUpBench:
    release = NEWEST

    def try_loop(self, loop, fresh=False):
        polluted = not fresh and loop.job.clipping
        return Trial(RIGHT, WRONG if discards_nan_under_zero(loop) or polluted else RIGHT)


def test_a_search_groups_violations_and_trusts_only_fresh_ranks():
    spelt = [
        "stage=1 optimizer=momentum : step discard(loss=nan)",
        "stage=2 : discard(by=optimizer,loss=nan) evaluate",
        "stage=2 : discard",
        "clipping=yes : step",
    ]
    harvest = search(MadeUpBench(), map(Loop.parse, spelt))
    assert harvest.findings == {"spoilt": 2, "unchanged": 2}
    (group,) = harvest.groups
    assert str(group.loop) == "stage=1 : discard(loss=nan)"
    assert list(map(str, group.members)) == spelt[:2]
    assert list(map(str, harvest.unsteady)) == spelt[3:]


@pytest.mark.parametrize(
    "program, hangs",
    [
        ("print(flush=True); input()", True),
        ("print(flush=True)\nwhile not select([0], [], [], 0)[0]: pass", False),
        ("if fork(): wait()\nprint(flush=True)\nwhile not select([0], [], [], 0)[0]: pass", False),
    ],
    ids=["asleep", "busy", "waiting for a busy child"],
)
def test_only_a_process_that_sleeps_counts_as_hung(program, hangs):
    imports = "from os import fork, wait; from select import select\n"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", imports + program], **pipes) as child:
        child.stdout.readline()
        stillness = Stillness([child.pid], glances=3)
        glances = (time.sleep(0.02) or stillness.has_lasted() for _ in range(500 if hangs else 15))
        assert any(glances) == hangs
        child.communicate(b"\n")
