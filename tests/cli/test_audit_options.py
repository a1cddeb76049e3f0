"""`trainfix audit`'s short text, and the options that narrow it or gate on it."""

import json

import pytest

from tests.cli.support import PROGRAMS, assert_refused, in_process
from tests.cli.toy import MEAN, MEDIAN, SIDE
from tests.real.support import INDEX, on
from tools.stacks.environment import Environment
from trainfix.audit.configuration import lacking
from trainfix.core.faults import known_faults

IMAGE = "torch==2.6.0\ndeepspeed==0.18.2\ntransformers==4.46.3\naccelerate==1.0.1\nnumpy==1.26.4"
ACCUMULATION = "deepspeed-zero2-accumulation"
ZERO2 = {"zero_optimization": {"stage": 2}}


def entries(*arguments):
    found = json.loads(in_process("audit", "--json", *arguments).stdout)
    return {entry["id"]: entry for entry in (*found["findings"], *found["faults"])}


def test_each_bug_says_in_a_few_words_which_jobs_meet_it():
    bugs = [*map(INDEX.load, INDEX.ids), *known_faults()]
    assert [bug.id for bug in bugs if len(bug.meets.words) > 45] == []


def test_all_gives_every_finding_with_the_worst_and_commonest_first(write):
    text = in_process("audit", "--all", write(IMAGE)).stdout
    rows = [line.split()[0] for line in text.splitlines() if line[:1].islower()]
    assert sorted(rows) == sorted(entries("pins"))
    order = [ACCUMULATION, "deepspeed-onecycle-stairs", "transformers-resume-weights-only"]
    assert [row for row in rows if row in order] == order
    assert "fixed in" in text and "fixed in" not in in_process("audit", "pins").stdout


@pytest.mark.parametrize(
    ("config", "unmet"),
    [
        (ZERO2, ""),
        ({**ZERO2, "gradient_accumulation_steps": "auto"}, ""),
        ({"zero_optimization": {"stage": "auto"}}, ""),
        ({**ZERO2, "gradient_accumulation_steps": 1}, "needs accumulation"),
        ({"zero_optimization": {"stage": 3}}, "needs ZeRO-2"),
        ({"train_batch_size": 8}, "needs ZeRO-2"),
        ("distributed_type: DEEPSPEED\ndeepspeed_config:\n  zero_stage: 2", ""),
        ("distributed_type: DEEPSPEED\ndeepspeed_config:\n  zero_stage: 3", "needs ZeRO-2"),
        ("deepspeed_config:\n  deepspeed_config_file: /image/z3.json", "needs ZeRO-2"),
        ("distributed_type: NO", "needs ZeRO-2"),
        ("output_dir: out\ndeepspeed: z3.json", "needs ZeRO-2"),
        ("output_dir: out\ndeepspeed: elsewhere.json", ""),
        ("output_dir: out", ""),
        ({"deepspeed": ZERO2, "gradient_accumulation_steps": 1}, "needs accumulation"),
    ],
    ids=str,
)
def test_a_configuration_sets_aside_what_it_cannot_meet(write, monkeypatch, config, unmet):
    monkeypatch.setenv("TRAINFIX_DEEPSPEED_ZERO2_ACCUMULATION", "0")
    write('{"zero_optimization": {"stage": 3}}', "z3.json")
    write(config if isinstance(config, str) else json.dumps(config), "config")
    found = entries(write(IMAGE), "--config", "config")
    assert (found[ACCUMULATION]["set_aside"], set(found)) == (unmet, set(entries("pins")))
    assert (ACCUMULATION in in_process("audit", "pins", "--config", "config").stdout) != bool(unmet)


@pytest.mark.parametrize("other", [json.dumps(ZERO2), '{"zero_optimization": {"stage": "auto"}}'])
def test_what_any_of_a_jobs_configurations_has_is_kept(write, other):
    paths = [write("distributed_type: MULTI_GPU", "launch.yaml"), write(other, "ds.json")]
    assert not INDEX.load(ACCUMULATION).meets.unmet(lacking(paths, print))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a DeepSpeed, accelerate or Trainer"),
        ('{"global_step": 4, "train_batch_size": 4, "log_history": []}', "Trainer's saved state"),
        ('{"name": "x"}', "not a DeepSpeed, accelerate or Trainer"),
        ('{"zero_optimization": {"stage": 2,}}', "not valid JSON"),
        ('{"zero_optimization": {"stage": 5}}', "not 5"),
        ('{"zero_optimization": [2]}', "wrong type"),
    ],
)
def test_a_bad_configuration_is_refused(write, content, cause):
    assert_refused(in_process("audit", write(IMAGE), "--config", write(content, "c")), cause)


def test_a_json_configuration_with_a_comment_is_refused_as_json(write):
    config = write(f"// ours\n{json.dumps(ZERO2)}", "ds.json")
    assert_refused(in_process("audit", write(IMAGE), "--config", config), "not valid JSON")


@pytest.mark.parametrize("detail", [[], ["--all"]])
def test_a_gate_lists_only_what_fails_it(write, detail):
    text = in_process("audit", "--uncovered", *detail, write(IMAGE)).stdout
    found = entries("pins")
    shown = set(text.replace(":", " ").split()) & set(found)
    assert shown == {name for name, entry in found.items() if not entry["covered"]} != set()


def test_a_misspelt_id_is_refused(write):
    done = in_process("audit", write(IMAGE), "--ignore", ACCUMULATION[:-1])
    assert_refused(done, f"did you mean '{ACCUMULATION}'")


@pytest.mark.parametrize(
    ("pins", "options", "variables", "code"),
    [
        ("toylib==1.0", [], {}, 1),
        ("toylib==1.0", ["--ignore", MEAN], {}, 0),
        ("toylib==1.5", ["--ignore", f"{MEAN},{MEDIAN}"], {}, 0),
        ("toylib==2.0\n-e .", ["--ignore", "."], {}, 0),
        ("toylib==1.0", ["--uncovered"], {}, 0),
        ("toylib==1.0", ["--uncovered"], {"TRAINFIX_DISABLE": "1"}, 1),
        ("toylib==1.5", ["--uncovered"], {}, 1),
        ("toylib==1.5", ["--uncovered"], {"TRAINFIX_TOYLIB_WRONG_MEDIAN": "1"}, 0),
        ("toylib==2.5", ["--uncovered"], {}, 1),  # a fault with no patch
        ("toylib==0.7", ["--uncovered"], {}, 1),  # not tested
        ("toylib==2.0rc1", ["--uncovered"], {}, 1),  # it may be unverified
        ("toylib>=1,<1.2", ["--uncovered"], {}, 1),
        (
            "toylib==1.0\nsidelib==1.0",
            ["--uncovered", "--ignore", MEAN],
            {"TOY": "another bug", "TRAINFIX_TOYLIB_WRONG_MEAN": "0"},  # which SIDE then needs
            1,
        ),
        ("sidelib==1.0", ["--ignore", SIDE], {}, 0),
    ],
    ids=str,
)
def test_what_fails_the_audit(toy, pins, options, variables, code):
    done = toy.trainfix("audit", toy.write("pins.txt", pins), *options, **variables)
    assert (done.returncode, done.stderr) == (code, "")
    assert "No known bug" not in done.stdout


@pytest.mark.parametrize("stack", [on(Environment())])
def test_no_setup_in_which_a_reproducer_shows_its_bug_is_set_aside(stack, tmp_path):
    done = stack.run(PROGRAMS / "faulty_setups.py", tmp_path / "ds.json")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr[-2000:]
