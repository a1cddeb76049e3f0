"""`audit` and `status` in 30 lines: what is left with trainfix on, and then what it cures."""

import json
import re

import pytest

from tests.cli.support import in_process, trainfix
from tools.stacks.environment import ROOT, Environment

HUGGING_FACE = "torch=={} transformers=={} accelerate=={} peft=={} trl=={} deepspeed=={}"
IMAGES = [
    HUGGING_FACE.format("1.13.1", "4.28.1", "0.18.0", "0.3.0", "0.4.1", "0.8.3"),
    HUGGING_FACE.format("2.1.2", "4.37.2", "0.26.1", "0.8.2", "0.7.10", "0.12.6"),
    HUGGING_FACE.format("2.6.0", "4.51.3", "1.6.0", "0.15.2", "0.17.0", "0.16.7")
    + " wandb==0.19.8 tensorboardX==2.6.2",
    HUGGING_FACE.format("2.13.0", "5.27.1", "1.12.0", "0.22.0", "1.20.0", "0.20.3"),
    "torch==2.0.1 pytorch_lightning==2.0.9",
    "torch==2.8.0 lightning==2.5.2 pytorch_lightning==2.5.2",
]


@pytest.fixture
def image(tmp_path):
    """Runs a command on a Python that has these versions."""

    def run(pins, *command, **variables):
        for name, version in (pin.split("==") for pin in pins.split()):
            (tmp_path / f"{name}.py").write_text(f"__version__ = {version!r}")
        return trainfix(*command, PYTHONPATH=f"{ROOT / 'src'}:{tmp_path}", **variables).stdout

    return run


def sections(text):
    """The names that begin the lines of what is left, and those of what is cured."""
    left, _, cured = text.partition("Cured with trainfix on:\n")
    return [re.findall(r"^  ([\w-]+): ", part, re.MULTILINE) for part in (left, cured)]


@pytest.mark.parametrize("pins", IMAGES)
def test_an_ordinary_image_takes_30_lines_and_nothing_left_goes_uncounted(image, pins):
    found = json.loads(image(pins, "audit", "--json"))
    bugs = [*found["findings"], *found["faults"], *found["not_tested"]]
    uncovered = {bug["id"] for bug in bugs if not bug["covered"]}
    libraries = {re.match(r"\w+", bug["affects"])[0] for bug in bugs if bug["covered"]}
    for command, columns in [("audit", ""), ("status", ""), ("audit", "80"), ("status", "80")]:
        text = image(pins, command, COLUMNS=columns)
        assert len(text.splitlines()) <= 30, text
        left, cured = sections(text)
        more = sum(map(int, re.findall(r"^  and (\d+) more", text, re.MULTILINE)))
        assert set(left) <= uncovered and len(left) + more == len(uncovered)
        assert sorted(cured) == sorted(libraries)


def test_what_does_not_fit_is_the_rarest_and_a_gate_lists_all_of_it(image):
    pins, off = "torch==2.1.2 deepspeed==0.18.9", {"TRAINFIX_DEFAULTS": "0"}
    text = image(pins, "audit", **off)
    left, cured = sections(text)
    assert len(text.splitlines()) == 30 and not cured
    assert left[-1].startswith("deepspeed-") and "deepspeed-import-custom-op" in left
    symptoms = re.findall(r" \((silent|hang|crash),", text)
    assert symptoms == sorted(symptoms, key=["silent", "hang", "crash"].index)
    found = json.loads(image(pins, "audit", "--json", **off))
    listed, _ = sections(image(pins, "audit", "--uncovered", **off))
    assert len(listed) == sum(len(found[key]) for key in ("findings", "faults", "not_tested")) > 30


@pytest.mark.parametrize(
    ("trl", "named"), [("0.13.0", "DPO"), ("0.17.0", "GKD ORPO"), ("0.25.1", "GKD")]
)
def test_a_set_up_names_what_is_affected_on_that_release(image, trl, named):
    audited = json.loads(image(f"trl=={trl}", "audit", "--json"))["findings"]
    surveyed = json.loads(image(f"trl=={trl}", "status", "--json"))["patches"]
    for bugs in (audited, surveyed):
        [setup] = [bug["setup"] for bug in bugs if bug["id"] == "trl-loss-not-divided"]
        assert re.findall(r"[A-Z]{3,}", setup) == named.split()


@pytest.mark.parametrize(
    ("pins", "verdicts"),
    [
        ("accelerate==1.1.1", []),
        ("accelerate>=0.33,<1", []),
        ("accelerate==0.32.1\ntransformers==4.44.2", []),
        ("accelerate==1.1.1\nhuggingface-hub>=0.10", []),
        ("accelerate==0.32.1", ["may-be-affected"]),
        ("accelerate>=0.30", ["may-be-affected"]),
        ("accelerate==1.1.1\nhuggingface-hub==0.17.3", ["affected"]),  # as with --no-deps
        ("accelerate==1.1.1\nhuggingface-hub<0.20", ["affected"]),
    ],
)
def test_a_dependency_keeps_to_the_bounds_that_pinned_libraries_give_it(write, pins, verdicts):
    found = json.loads(in_process("audit", "--json", write(pins)).stdout)["findings"]
    assert [bug["verdict"] for bug in found if bug["id"] == "accelerate-import-old-hub"] == verdicts


def test_a_notebook_shows_a_report_in_a_line_and_print_gives_the_table():
    code = "import trainfix as t; print(repr(t.apply()), repr(t.revert()), t.status(), sep='\\n')"
    applied, reverted, header, *rows = Environment("tools").run("-c", code).stdout.splitlines()
    assert sum(map(int, re.findall(r"\d+", applied))) == len(rows) > 200
    assert reverted.startswith("trainfix: ") and header.split()[:2] == ["patch", "state"]
