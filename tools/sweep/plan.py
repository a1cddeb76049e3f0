"""Which patches the sweep examines in which environments."""

import itertools
from pathlib import Path

from tests.proofs import all_proofs
from tools.stacks.declaration import DEFAULT, read_toml
from tools.stacks.environment import Environment
from trainfix.core.gate import parse

ENDS = Path(__file__).with_name("ends.toml")
# The last release of each DeepSpeed series 0.N on PyPI, and the numbers that it skipped.
LAST_OF_SERIES = {
    3: 16,
    4: 5,
    5: 10,
    6: 7,
    7: 7,
    8: 3,
    9: 5,
    10: 3,
    11: 2,
    12: 6,
    13: 5,
    14: 5,
    15: 4,
    16: 9,
    17: 6,
    18: 9,
    19: 9,
    20: 3,
}
NEVER_PUBLISHED = {"0.3.0", "0.6.2", "0.20.0", "0.20.1"}
UNINSTALLABLE = {"0.3.5"}  # its source archive lacks a file that setup.py reads
DEEPSPEED_RELEASES = [
    f"0.{series}.{number}"
    for series, last in LAST_OF_SERIES.items()
    for number in range(last + 1)
    if f"0.{series}.{number}" not in NEVER_PUBLISHED | UNINSTALLABLE
]
FAILS_ON_TORCH_2_6 = {"0.19.6"}
# On these a patch is swept only where one of its ranges begins or ends.
ENDS_ONLY = DEEPSPEED_RELEASES[
    DEEPSPEED_RELEASES.index("0.7.5") : DEEPSPEED_RELEASES.index("0.14.4")
]


def whole(patches):
    """Each DeepSpeed release for DeepSpeed's patches, then the ends of every other range."""
    wanted = {}
    for release in DEEPSPEED_RELEASES:
        wanted[deepspeed_environment(release)] = [
            patch.id
            for patch in patches
            if patch.library == "deepspeed"
            and (release not in ENDS_ONLY or _is_at_an_end(patch, release))
        ]
    ends = [(proof.patch, proof.environment) for proof in all_proofs()]
    ends += [
        (one, Environment.parse(text)) for one, texts in read_toml(ENDS).items() for text in texts
    ]
    for patch_id, environment in ends:
        if patch_id not in wanted.get(_same_release(environment), ()):
            wanted.setdefault(environment, []).append(patch_id)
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
    if build.release < (0, 14, 1):
        return Environment("torch-1.11", pins, "cuda")
    if build.release < (0, 14, 4):  # a newer torch needs a patch to import them
        return Environment("torch-2.3", pins, "fp16_cpu")
    on_small_stack = release in DEEPSPEED_RELEASES and release not in FAILS_ON_TORCH_2_6
    return Environment("torch-2.6" if on_small_stack else DEFAULT, pins, "fp16_cpu")


def _is_at_an_end(patch, release):
    """Whether a bound of the patch's gate names this release or the next."""
    pair = {release, DEEPSPEED_RELEASES[DEEPSPEED_RELEASES.index(release) + 1]}
    ranges = itertools.chain(*patch.affects.alternatives)
    return any(pair & {one.since, one.fixed} for one in ranges if one.package == "deepspeed")


def _same_release(environment):
    """Most of DeepSpeed's proofs are runs that the release's own environment has already."""
    if len(environment.pins) == 1 and environment.pins[0].startswith("deepspeed=="):
        own = deepspeed_environment(environment.pins[0].partition("==")[2])
        return own if str(own) == str(environment) else environment
    return environment


def _environment_for(pins):
    package, _, release = pins.partition("==")
    if package == "deepspeed" and "+" not in release:
        return deepspeed_environment(release).spelled
    return f"{DEFAULT}+{pins}"
