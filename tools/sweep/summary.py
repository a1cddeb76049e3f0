"""Put one patch's findings into words, for the catalogue."""

import itertools

from tools.sweep.findings import CURED, NOT_RUN, STILL_OPEN, UNAFFECTED
from tools.sweep.plan import DEEPSPEED_RELEASES
from tools.sweep.results import in_release_order
from trainfix.repros.kit.comparison import NO_CONTROL

ORDER = (CURED, STILL_OPEN, UNAFFECTED, NOT_RUN)


def lines(patch, results):
    """A line for each outcome, with the releases that gave it."""
    groups = {}
    for finding, environments in results.of(patch.id).items():
        rank = ORDER.index(finding.verdict) if finding.verdict in ORDER else len(ORDER)
        for environment in environments:
            # There the reproducer cannot run, or its stand-in for hardware hides the bug.
            untested = patch.affects.is_untested(results.versions[environment])
            if not (untested and finding.verdict in (UNAFFECTED, NOT_RUN)):
                groups.setdefault((rank, _label(finding)), []).append(environment)
    for (_, label), environments in sorted(groups.items()):
        versions = [results.versions[environment] for environment in environments]
        yield f"{label}: {_releases(patch, versions)}"


def unreached_ends(patch, results):
    """The bounds in its gate that name a release on which no case ran."""
    reached = [
        results.versions[environment]
        for finding, environments in results.of(patch.id).items()
        for environment in environments
        if finding.verdict != NOT_RUN
    ]
    bounds = {
        (one.package, bound)
        for one in itertools.chain(*patch.affects.alternatives)
        for bound in (one.since, one.fixed, one.open_through)
        if bound
    }
    return [
        f"{package} {bound}"
        for package, bound in sorted(bounds)
        if not any(f"{_number(one[package])}.".startswith(f"{bound}.") for one in reached)
    ]


def _label(finding):
    faults = " or ".join(finding.unpatched)
    label = f"{faults}, and {finding.verdict}" if faults else finding.verdict
    if finding.detail == NO_CONTROL:
        return f"*{label}*, with no healthy run to compare"
    return f"*{label}*, as {finding.detail}" if finding.verdict == NOT_RUN else f"*{label}*"


def _releases(patch, versions):
    library, *neighbours = patch.affects.packages
    by_neighbours = {}
    for one in versions:
        beside = " and ".join(f"{name} {_number(one[name])}" for name in neighbours if one[name])
        by_neighbours.setdefault(beside, set()).add(_number(one[library]))
    return "; ".join(
        ", ".join(_runs(library, numbers)) + (f" with {beside}" if beside else "")
        for beside, numbers in sorted(by_neighbours.items(), key=lambda i: in_release_order(i[0]))
    )


def _runs(library, numbers):
    """A span stands only where every release in it is among the numbers."""
    published = DEEPSPEED_RELEASES if library == "deepspeed" else []
    for included, run in itertools.groupby(published, key=numbers.__contains__):
        first, *rest = run
        if included:
            yield f"{first} to {rest[-1]}" if rest else first
    yield from sorted(numbers.difference(published), key=in_release_order)


def _number(version):
    return (version or "").partition("+")[0]
