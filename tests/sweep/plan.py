"""Which patches the sweep examines in which environments."""

import dataclasses

from tests.proofs import all_proofs
from tests.stacks.declaration import DEFAULT
from tests.stacks.environment import Environment
from trainfix.core.gate import parse

# For each series on PyPI, its first and last release.
OLD_SERIES = {"0.3": (1, 16), "0.4": (0, 5), "0.5": (0, 10), "0.6": (0, 7), "0.7": (0, 4)}
NEW_SERIES = {
    "0.14": (4, 5),
    "0.15": (0, 4),
    "0.16": (0, 9),
    "0.17": (0, 6),
    "0.18": (0, 9),
    "0.19": (0, 9),
    "0.20": (2, 3),
}
NEVER_PUBLISHED = {"0.6.2"}
DEEPSPEED_RELEASES = [
    f"{series}.{number}"
    for series, (first, last) in {**NEW_SERIES, **OLD_SERIES}.items()
    for number in range(first, last + 1)
    if f"{series}.{number}" not in NEVER_PUBLISHED
]
FAILS_ON_TORCH_2_6 = {"0.19.6"}


def whole(patches):
    """Each DeepSpeed release for each patch that names it, and every proof's environment."""
    wanted = {}
    for release in DEEPSPEED_RELEASES:
        own = [patch.id for patch in patches if patch.library == "deepspeed"]
        wanted[deepspeed_environment(release)] = own
    for proof in all_proofs():
        plainly = dataclasses.replace(proof.environment, standin="fp16_cpu")
        if proof.patch not in wanted.get(plainly, ()):
            ids = wanted.setdefault(proof.environment, [])
            ids += [] if proof.patch in ids else [proof.patch]
    return wanted


def one_release(patches, text):
    """`text` is a pin, or an environment whose first pin is the release to look at."""
    if "==" in text.partition("+")[0]:
        text = _environment_for(text)
    environment = Environment.parse(text)
    if not environment.pins:
        raise LookupError(f"{text!r} names no release; give one such as deepspeed==0.20.3")
    package = environment.pins[0].partition("==")[0].lower()
    ids = [patch.id for patch in patches if patch.library.lower() == package]
    if not ids:
        raise LookupError(f"trainfix has no patch for {package}")
    return {environment: ids}


def deepspeed_environment(release):
    pins, build = (f"deepspeed=={release}",), parse(release)
    if build is None:
        raise LookupError(f"{release!r} is not a release number")
    if build.release < (0, 14):
        return Environment("torch-1.11", pins, "cuda")
    on_small_stack = release in DEEPSPEED_RELEASES and release not in FAILS_ON_TORCH_2_6
    return Environment("torch-2.6" if on_small_stack else DEFAULT, pins, "fp16_cpu")


def _environment_for(pins):
    package, _, release = pins.partition("==")
    if package == "deepspeed" and "+" not in release:
        return deepspeed_environment(release).spelled
    return f"{DEFAULT}+{pins}"
