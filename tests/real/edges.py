"""The bounds of inner gates that name a change in a package's source."""

import functools

from trainfix.core.index import Index


@functools.lru_cache(maxsize=None)
def edges_of(package):
    index = Index(plugins=False)
    gates = [gate for patch_id in index.ids for gate in index.load(patch_id).inner_gates]
    ranges = [span for gate in gates for ranges in gate.alternatives for span in ranges]
    bounds = [end for span in ranges if span.package == package for end in (span.since, span.fixed)]
    return list({id(edge): edge for edge in bounds if getattr(edge, "changes", None)}.values())
