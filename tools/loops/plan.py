"""The environments that loops run in."""

from __future__ import annotations

from typing import NamedTuple

from tools.evidence.releases import releases_of
from tools.loops.jobs import ACCELERATE, DEEPSPEED, TRAINER
from tools.stacks.environment import GPUS, Environment

# The ends of the ranges in which many patches act on gradients, and releases on either side.
DEEPSPEED_RELEASES = (
    *("0.4.0", "0.6.4", "0.9.2", "0.13.1", "0.14.4", "0.15.2", "0.16.9", "0.17.6"),
    *("0.18.2", "0.18.3", "0.18.4", "0.18.5", "0.18.9", "0.19.5", "0.19.7", "0.20.4"),
)
_OVER_DEEPSPEED = {
    ACCELERATE: (
        "trainer-4+deepspeed==0.16.0",
        "trainer-4+accelerate==1.9.0+deepspeed==0.16.0",
        "trainer-4+accelerate==1.8.0+deepspeed==0.18.2",
        "default",
    ),
    TRAINER: (
        "trainer-4+deepspeed==0.15.4",
        "trainer-4+transformers==4.48.3+tokenizers==0.21.0+deepspeed==0.20.3",
        "default",
    ),
}


class Target(NamedTuple):
    framework: str
    environment: Environment

    def __str__(self) -> str:
        return f"{self.framework} on {self.environment}"

    @classmethod
    def of(cls, framework: str, spelled: str) -> Target:
        """`spelled` is a release of DeepSpeed, or STACK[+PIN...][+STANDIN]."""
        is_release = spelled[:1].isdigit()
        found = (
            releases_of("deepspeed").environment(spelled)
            if is_release
            else Environment.parse(spelled)
        )
        if framework != DEEPSPEED:
            found = Environment("trainer-4" if is_release else found.stack, found.pins, GPUS)
        return cls(framework, found)


def default_targets(framework: str) -> list[Target]:
    return [
        Target.of(framework, release)
        for release in _OVER_DEEPSPEED.get(framework, DEEPSPEED_RELEASES)
    ]
