"""`trainfix diagnose`. test_proofs.py also gives it each crashing reproducer's real output."""

import bz2
import gzip
import json
import logging
import lzma
import re
import tracemalloc
from functools import partial

import pytest

from tests.cli.support import (
    SAMPLES,
    ZERO2,
    ZERO2_ERROR,
    assert_refused,
    findings,
    in_process,
    possible,
    trainfix,
)
from tests.real.support import INDEX
from trainfix import CRASH, Patch, releases
from trainfix.core import notices
from trainfix.core.faults import known_faults
from trainfix.core.report import Entry
from trainfix.diagnosis import stream
from trainfix.diagnosis.answers import diagnosis
from trainfix.diagnosis.clue import Support
from trainfix.diagnosis.known import known_errors
from trainfix.diagnosis.search import Search

BUGS = [*map(INDEX.load, INDEX.ids), *known_faults()]
LOG = (SAMPLES / "crash.log").read_bytes()
SAVED = {
    "as it is": LOG,
    "without the last newline": LOG.rstrip(),
    "CRLF": LOG.replace(b"\n", b"\r\n"),
    "rank prefixes": LOG.replace(b"node-2:", b"[1,3]<stderr>:[rank3]:"),
    "colour inside the text": LOG.replace(b"'type'", b"\x1b[1;35m'type'\x1b[0m"),
    "a progress bar": LOG.replace(b"node-2: Attr", "\r 42%|██▏| 42/99\r\x1b[KAttr".encode()),
    "invalid bytes": b"\xff\xc3\0\0" + LOG.replace(b"node-2", b"\x9b\xfe"),
    "rotated while open": b"\0" * 4097 + LOG,
    "UTF-16": LOG.decode().encode("utf-16"),
    "gzip": gzip.compress(LOG),
    "gzip in two members": gzip.compress(LOG[:-20]) + gzip.compress(LOG[-20:]),
    "gzip of UTF-16": gzip.compress(LOG.decode().encode("utf-16")),
    "bzip2": bz2.compress(LOG),
    "xz": lzma.compress(LOG),
    "Docker's JSON": "\n".join(
        json.dumps({"log": line}).replace("<", "\\u003c").replace("'", "\\u0027")
        for line in LOG.decode().splitlines()
    ).encode(),
}


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(*logs):
        for number, log in enumerate(logs):
            (tmp_path / f"{number}.log").write_bytes(log)
        return in_process("diagnose", "--json", *sorted(tmp_path.glob("*.log")))

    return diagnose


@pytest.mark.parametrize("saved", SAVED)
def test_it_finds_the_error_and_its_line(diagnose, saved):
    done = diagnose(SAVED[saved])
    finding = findings(done)[ZERO2]
    assert (done.returncode, finding["line"], finding["traced"]) == (0, 8, True)
    assert ZERO2_ERROR in finding["text"]


@pytest.mark.parametrize("bug", [bug for bug in BUGS if bug.errors], ids=lambda bug: bug.id)
def test_each_declared_error_is_found(bug):
    """Those that other code raises too are named only on their route, which other tests give."""
    frame = f'  File "/lib/{bug.library}/engine.py", line 3, in step'
    needs_more = bug.traceback.through or bug.traceback.loader or bug.traceback.is_like_a_slip
    for error in bug.errors:
        search = Search(known_errors([bug]))
        search.read("log", [f"[rank0]: {frame}\n[rank0]: {error}".encode()])
        supports = {sighting.support for sighting in search.sightings()}
        assert needs_more or supports == {Support.TRACED}, error
    assert all(map(re.compile, (bug.traceback.through, bug.traceback.loader)))


def test_each_bug_is_reported_once_from_its_best_sighting(diagnose):
    done = diagnose(ZERO2_ERROR.encode(), LOG * 64, LOG)
    [finding] = [
        finding for finding in json.loads(done.stdout)["findings"] if finding["id"] == ZERO2
    ]
    assert finding["file"].endswith("1.log") and finding["line"] == 8


@pytest.mark.parametrize("log", [b"", b"\0" * 999, b"step 1 loss 0.69\nValueError: no\n"])
def test_exit_1_when_nothing_is_found(diagnose, log):
    done = diagnose(log)
    assert (done.returncode, findings(done)) == (1, {})


def test_pythons_own_wording_from_the_users_code_is_not_blamed_on_a_library(diagnose):
    own = LOG.replace(b"/opt/lib/deepspeed/runtime/zero/stage2.py", b"/srv/run_deepspeed.py")
    assert diagnose(own).returncode == 1
    assert findings(diagnose(own * 3 + LOG))[ZERO2]["line"] == 32


def named(error, *paths):
    """Which of two patches that share `error` are named, after a traceback through `paths`."""
    words = {"summary": "", "symptoms": [CRASH], "cause": "", "fix": "", "errors": [error]}
    patches = [Patch(name, affects=releases(name), **words) for name in ("this", "that")]
    search = Search(known_errors(patches))
    frames = "".join(f'  File "/lib/{path}", line 3, in step\n' for path in paths)
    search.read("log", [(frames + error).encode()])
    return [it.sighting.known.bug.id for line in diagnosis(search, []).named for it in line]


def test_a_traceback_picks_among_patches_that_share_a_text():
    assert named("no state") == named("no state", "train.py") == ["that", "this"]
    assert named("no state", "that/sync.py", "model.py") == ["that"]


@pytest.mark.parametrize("error", ["KeyError", "list index out of range", "no attribute 'eval'"])
def test_pythons_own_wording_counts_only_where_the_library_raised_it(error):
    assert named(error, "train.py", "that/engine.py", "torch/optim.py") == ["that"]
    assert named(error, "that/engine.py", "torch/module.py", "model.py") == []


def test_a_text_that_names_nothing_needs_a_traceback():
    assert named("KeyError") == named("list index out of range") == []


@pytest.mark.parametrize("filler", [b"\n", b"\r"])
def test_no_position_of_a_block_boundary_hides_an_error(tmp_path, monkeypatch, filler):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 300)
    coloured = SAVED["colour inside the text"].replace(b"\n", filler)
    for padding in range(600):
        (tmp_path / "log").write_bytes(filler * padding + coloured + filler * 600)
        search = Search(known_errors([INDEX.load(ZERO2)]))
        search.read("log", stream.blocks(str(tmp_path / "log")))
        [sighting] = search.sightings()
        assert sighting.support is Support.TRACED
        assert sighting.line == (padding + 8 if filler == b"\n" else 1)


def test_memory_does_not_grow_with_the_log_or_its_lines(diagnose):
    log = gzip.compress(b"." * 2**22) * 16 + gzip.compress(LOG)
    tracemalloc.start()
    try:
        assert ZERO2 in findings(diagnose(log))
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


def test_a_gzip_that_breaks_off_is_searched_as_far_as_it_goes(diagnose):
    done = diagnose(gzip.compress(LOG.rstrip())[:-8])
    assert ZERO2 in findings(done) and "to its end" in done.stderr
    assert_refused(diagnose(gzip.compress(b"step 1\n")[:-8]), "0.log to its end")


def test_what_cannot_be_read_is_refused(diagnose, tmp_path):
    assert_refused(diagnose(b"PK\x03\x04..."), "zip")
    assert_refused(in_process("diagnose", tmp_path), "Is a directory")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_no_control_code_reaches_the_terminal(options):
    codes = "\x1b]0;title\x07\x1bc\x1bP1\x08\x7f\x9b2J\u202e\x0e"
    log = gzip.compress(f"{codes} {ZERO2_ERROR} {codes}".encode())
    done = trainfix("diagnose", *options, "-", stdin=log)
    assert ZERO2_ERROR in done.stdout
    assert done.stdout.replace("\n", "").isprintable() and "\\u001b" not in done.stdout


@pytest.mark.parametrize(
    ("version", "applies"), [("0.3.10", True), ("0.3.13", False), ("0.3.13+1a2b3c4", None)]
)
def test_it_says_whether_the_patch_applies_to_what_is_installed(
    diagnose, tmp_path, monkeypatch, version, applies
):
    (tmp_path / "deepspeed").mkdir()
    (tmp_path / "deepspeed/__init__.py").write_text(f'__version__ = "{version}"')
    monkeypatch.syspath_prepend(tmp_path)
    finding = findings(diagnose(LOG))[ZERO2]
    assert finding["applies"] is applies and version in finding["reason"]


def traceback(error, *frames):
    calls = (frame.partition(":") for frame in ("train.py", *frames))
    lines = [f'  File "/lib/{path}", line 3, in {name or "f"}\n    f()' for path, _, name in calls]
    return "\n".join(["Traceback (most recent call last):", *lines, error, ""]).encode()


def refusal(name, *frames):
    error = (
        "_pickle.UnpicklingError: Weights only load failed. This file can still be loaded.\n"
        "\t(1) In PyTorch 2.6, we changed the default. Re-running `torch.load` may succeed.\n"
        f"\tWeightsUnpickler error: Unsupported global: GLOBAL {name} was not an allowed global"
    )
    return traceback(error, *frames, "torch/serialization.py:load")


SCALER, ARRAY = (
    "deepspeed.runtime.fp16.loss_scaler.LossScaler",
    "numpy.core.multiarray._reconstruct",
)
RESUME = ["transformers/trainer.py", "accelerate/accelerator.py", "deepspeed/runtime/engine.py"]
ENGINES = "deepspeed/runtime/checkpoint_engine"


@pytest.mark.parametrize(
    ("name", "frames", "expected"),
    [
        (ARRAY, [], "torch-own-load"),
        ("omegaconf.listconfig.ListConfig", [], "torch-own-load"),
        (ARRAY, ["transformers/trainer.py", "callbacks.py"], "torch-own-load"),
        (ARRAY, ["transformers/modeling_utils.py:load_state_dict"], None),
        ("__main__.Mine", [*RESUME, f"{ENGINES}/torch_checkpoint_engine.py"], None),
        (SCALER, [*RESUME, f"{ENGINES}/torch_checkpoint_engine.py"], "deepspeed-resume"),
        (SCALER, [*RESUME, f"{ENGINES}/fast_checkpoint_engine.py"], "deepspeed-fast-writer"),
        (SCALER, ["checkpoint-5/zero_to_fp32.py"], "deepspeed-resume"),
        (ARRAY, ["our_trainer.py:_load_rng_state"], "transformers-resume"),
        (ARRAY, ["accelerate/checkpointing.py"], "accelerate-resume"),
        ("pathlib.PosixPath", ["lightning/fabric/utilities/cloud_io.py"], "lightning-resume"),
        (ARRAY, ["lightning_fabric/utilities/cloud_io.py"], "pytorch-lightning-resume"),
    ],
)
def test_a_refused_load_names_only_the_patch_that_would_allow_it(diagnose, name, frames, expected):
    named = list(findings(diagnose(refusal(name, *frames) * 2)))
    assert named == ([f"{expected}-weights-only"] if expected else [])


def test_the_refused_class_counts_on_a_last_line_with_no_newline(diagnose):
    log = refusal("__main__.Mine", f"{ENGINES}/torch_checkpoint_engine.py")
    assert findings(diagnose(log.rstrip())) == {}


NO_GRAPH = "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
NO_ITEM = "IndexError: list index out of range"
NO_FLOAT = "RuntimeError: Only Tensors of floating point and complex dtype can require gradients"
NO_TENSORS = "RuntimeError: torch.cat(): expected a non-empty list of Tensors"
NO_SIX = "ModuleNotFoundError: No module named 'torch._six'"
ENGINE = "deepspeed/runtime/engine.py"


@pytest.mark.parametrize(
    ("error", "frames"),
    [
        ("TypeError: Got unsupported ScalarType BFloat16", ["torch/_tensor.py"]),
        ("RuntimeError: mat1 and mat2 must have the same dtype, but got Half and Float", []),
        ("TypeError: OurConfig.__init__() got an unexpected keyword argument 'x'", []),
        ("ImportError: cannot import name 'log' from 'utils'", []),
        ("RuntimeError: result type Float can't be cast to the desired output type Long", []),
        (
            "ValidationError: 1 validation error for Ours\nsize\n"
            "  Input should be a valid integer, got a number with a fractional part",
            ["pydantic/main.py"],
        ),
        (NO_FLOAT, ["torch/nn/parameter.py"]),
        (NO_TENSORS, [f"{ENGINE}:__init__", "model.py"]),
        (NO_ITEM, ["deepspeed/launcher/runner.py"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_known_text_from_other_code_names_no_patch(diagnose, error, frames):
    assert findings(diagnose(traceback(error, *frames))) == {}


@pytest.mark.parametrize(
    ("error", "frames", "expected"),
    [
        (NO_SIX, ["deepspeed/runtime/utils.py"], "deepspeed-import-torch-six"),
        (NO_SIX, ["timm/layers.py"], "torch-changed-interface"),
        (
            NO_ITEM,
            [ENGINE, "deepspeed/runtime/bf16_optimizer.py:destroy"],
            "deepspeed-bf16-destroy",
        ),
        (
            NO_ITEM,
            [ENGINE, "deepspeed/runtime/zero/stage3.py:__init__"],
            "deepspeed-frozen-param-group",
        ),
        (
            NO_GRAPH,
            ["deepspeed/runtime/pipe/engine.py", "torch/autograd/__init__.py"],
            "deepspeed-pipe-checkpoint-embedding",
        ),
        (NO_FLOAT, ["torch/nn/modules/module.py:load_state_dict"], "torch-load-assign-frozen"),
        (NO_FLOAT, ["torch/distributed/fsdp/_fsdp_param.py"], "torch-fsdp2-non-float"),
        (
            "TypeError: Trainer.__init__() got an unexpected keyword argument 'tokenizer'",
            [],
            "transformers-tokenizer-argument",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_tracebacks_route_picks_the_patch(diagnose, error, frames, expected):
    found = findings(diagnose(traceback(error, *frames)))
    assert [patch_id for patch_id in found if found[patch_id]["best"]] == [expected]


def test_an_error_of_other_code_does_not_hide_a_later_one_of_the_library(diagnose):
    log = traceback(NO_SIX, "timm/layers.py") + traceback(NO_SIX, "deepspeed/runtime/utils.py")
    assert findings(diagnose(log))["deepspeed-import-torch-six"]["line"] == 12


def test_each_route_belongs_to_a_patch_with_an_error():
    assert all(patch.errors for patch in map(INDEX.load, INDEX.ids) if any(patch.traceback))


def test_an_error_that_follows_from_a_known_warning_names_only_that_patch(diagnose):
    warning = b"UserWarning: None of the inputs have requires_grad=True. Gradients will be None\n"
    log = warning + traceback(NO_GRAPH, "transformers/trainer.py", "torch/_tensor.py")
    assert list(findings(diagnose(log))) == ["transformers-checkpointing-frozen-input"]


def test_an_error_that_a_slip_gives_too_says_so(diagnose):
    done = diagnose(traceback(NO_GRAPH, ENGINE, "torch/_tensor.py"))
    assert (findings(done), list(possible(done))) == ({}, ["torch-autocast-no-grad"])
    log = traceback(NO_GRAPH, "transformers/trainer.py", "torch/_tensor.py")
    [finding] = findings(diagnose(log)).values()
    assert finding["id"] == "transformers-checkpointing-frozen-input"
    assert "LoRA with checkpointing, look in your own code" in finding["next"]


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("out/step 5 was saved under other result-changing patches. On now", "TRAINFIX_DEFAULTS"),
        ("cannot write the report into /full: OSError", "without that record"),
        (f"{ZERO2} came too late for this optimizer step, and leaves it alone", "apply()"),
        ("transformers-deepspeed-loss-scale cannot tell whether your loss is", "trainfix check"),
        ("transformers-mean-of-means cannot count a step's labels ahead", "num_workers"),
        ("Trainer's loop was replaced, and trainfix saw none of its steps.", "trainfix check"),
        ("ZeRO-3 skipped a layer that it had prefetched.", "every rank"),
        ("lightning-resume-mid-epoch skips no batch: the loader does not open", "whole line"),
    ],
)
def test_its_other_warnings_get_a_next_step(diagnose, line, step):
    [note] = json.loads(diagnose(f"[rank0]: trainfix: {line}\n".encode() * 2).stdout)["notes"]
    assert step in note["next"]


def test_each_patch_of_a_refused_load_has_its_caller():
    for patch in map(INDEX.load, INDEX.ids):
        assert bool(patch.traceback.loader) == ("Weights only load failed" in patch.errors), (
            patch.id
        )


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (["torch/utils/tensorboard/summary.py"], "torch-tensorboard-low-precision"),
        (["torch/nn/module.py", "tensorboardX/x2num.py"], "tensorboardx-low-precision"),
        (["torch/_tensor.py", "wandb/wandb_torch.py"], "wandb-histogram-low-precision"),
    ],
)
def test_the_text_names_one_patch_and_the_next_step(write, frames, expected):
    log = write(traceback("TypeError: Got unsupported ScalarType BFloat16", *frames))
    text = in_process("diagnose", log).stdout
    assert [patch_id for patch_id in INDEX.ids if patch_id in text] == [expected]
    assert "trainfix run -- COMMAND" in " ".join(text.split())
    found = findings(in_process("diagnose", "--json", log))
    assert [patch_id for patch_id in found if found[patch_id]["best"]] == [expected]


def test_it_knows_the_line_of_a_patch_that_triggered(diagnose, caplog):
    declared = INDEX.load("deepspeed-zero2-accumulation")
    words = {"summary": "", "symptoms": [CRASH], "cause": "", "fix": "", "unpatched": "it erred."}
    with caplog.at_level(logging.WARNING):
        Patch(declared.id, affects=declared.affects, **words).trigger()
        notices.flush()
    done = diagnose(f"step 1\n{caplog.text * 3}".encode())
    [finding] = findings(done).values()
    assert (done.returncode, finding["id"], finding["line"]) == (0, declared.id, 2)
    assert finding["kind"] == "corrected"


def test_it_knows_each_patch_of_a_gathered_line(diagnose, caplog):
    sizes = {"accelerate-shuffle-seed": 0.3, ZERO2: None, "transformers-mean-of-means": 0.025}
    words = {"summary": "", "symptoms": [CRASH], "cause": "", "fix": "", "unpatched": "it erred."}
    with caplog.at_level(logging.WARNING):
        for name, by in sizes.items():
            Patch(name, affects=INDEX.load(name).affects, **words).trigger(by=by, of="a and b")
        notices.flush()
    kinds = {
        name: finding["kind"] for name, finding in findings(diagnose(caplog.text.encode())).items()
    }
    assert kinds == dict.fromkeys(sizes, "corrected")


@pytest.mark.parametrize("say", [partial(notices.kept, is_on=False), notices.met])
def test_a_line_on_a_patch_that_is_off_is_a_note(diagnose, caplog, say):
    with caplog.at_level(logging.WARNING):
        say(INDEX.load("transformers-epoch-tail-dropped"))
        notices.flush()
    done = json.loads(diagnose(caplog.text.encode()).stdout)
    assert [note["line"] for note in done["notes"]] == [1] and not done["findings"]


@pytest.mark.parametrize(
    ("state", "step"), [("failed", "status --check"), ("unverified", "verify")]
)
@pytest.mark.parametrize(
    "start", ["trainfix: ", "trainfix.core.errors.PatchError: x is failed: y; "]
)
def test_a_patch_that_was_not_installed_explains_its_error(diagnose, state, step, start):
    finding = findings(diagnose(f"{start}{Entry(ZERO2, state, 'why')}\n".encode() + LOG))[ZERO2]
    assert (finding["kind"], finding["line"]) == (state, 1) and step in finding["next"]


def test_its_own_lines_that_name_no_known_patch_are_notes(diagnose):
    log = trainfix("explain", ZERO2, TRAINFIX_DISABEL="1").stderr
    log += "trainfix: acme-mean corrected this run. Without trainfix, it erred.\n"
    done = diagnose(log.encode() * 2)
    assert (done.returncode, [note["line"] for note in json.loads(done.stdout)["notes"]]) == (
        1,
        [1, 2],
    )


def test_a_job_that_had_trainfix_on_is_not_told_to_turn_it_on(diagnose):
    on = b"trainfix: version 0.3.0 is on, with 9 patches for deepspeed 0.3.10\n"
    assert "trainfix run" in findings(diagnose(LOG))[ZERO2]["next"]
    assert "trainfix status --all" in findings(diagnose(on + LOG))[ZERO2]["next"]
