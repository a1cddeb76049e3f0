"""The rows of torch's table of changed interfaces, by topic."""

from trainfix.core.gate import Gate, releases

STAND_INS = "trainfix.patches.torch._stand_ins"


def since(release: str) -> Gate:
    return releases("torch", since=release)


def before(release: str) -> Gate:
    return releases("torch", fixed=release)
