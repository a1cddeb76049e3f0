"""A loss of the user's is corrected, or left bit for bit with one warning, on every device."""

import pytest

from tests.real.support import on, reproduce, story
from tools.evidence.releases import releases_of
from trainfix.repros.kit import runner

TRANSFORMERS = releases_of("transformers")


def using(release, hardware, *adding, ci=False):
    environment = TRANSFORMERS.environment(release, *adding)
    return on(environment, environment, hardware, ci=ci, id=f"{release}-{hardware}")


RUNS = [
    using("5.27.1", "cpu", ci=True),
    using("5.27.1", "data-parallel", "fake_cuda", ci=True),
    using("5.3.0", "device-map", "fake_cuda", ci=True),
    using("4.47.1", "deepspeed", "deepspeed==0.15.4", ci=True),
    using("5.27.1", "found", "fake_cuda"),
    using("5.27.1", "device-map", "fake_cuda"),
    using("5.27.1", "deepspeed"),
    using("5.3.0", "cpu"),
    using("4.51.3", "cpu"),
    using("4.48.3", "deepspeed", "deepspeed==0.20.3"),
    using("4.46.3", "cpu"),
]


@pytest.mark.parametrize(("environment", "hardware"), RUNS)
def test_right_or_untouched_with_one_warning(environment, hardware):
    env = environment.variables(OWN_LOSS_ON=hardware)
    unpatched, patched = (
        runner.run("tests.real.own_loss_cases", defaults=is_on, python=environment.python, env=env)
        for is_on in (False, True)
    )
    assert {after.verdict for after in patched} == {"right"}, story(patched)
    assert "silent" in {before.verdict for before in unpatched}
    faults = []
    for before, after in zip(unpatched, patched, strict=True):
        warnings = after.output.count("`trainer.loss_is_scaled_for_ga = False`")
        if warnings != after.case.startswith("in doubt") * len(after.results):
            faults.append((after.case, f"{warnings} warnings"))
        is_changed = after.results != before.results or "corrected this run" in after.output
        # Clipping hides a factor that is still corrected, so there the last bits differ.
        if before.verdict == "right" and is_changed and not after.case.endswith("clipped"):
            faults.append((after.case, "changed"))
    assert not faults


NEWER_TRAINER = ("transformers==4.57.6", "tokenizers==0.22.1", "huggingface_hub==0.34.4")


@pytest.mark.parametrize(
    "where", [on(releases_of("accelerate").environment("1.0.1", *NEWER_TRAINER))]
)
def test_doubt_stops_a_job_that_would_have_crashed(where):
    cases = ["mean: a mean", "in doubt: over a constant"]
    mean, doubtful = reproduce(where, "tests.real.own_loss_cases", defaults=True, cases=cases)
    assert (mean.verdict, doubtful.verdict) == ("right", "crash"), story([mean, doubtful])
    assert "Without accelerate-keep-torch-compile this job crashes" in doubtful.output
