"""Run in a stack: print what one patch's fingerprint and probe say about it."""

import importlib
import json
import sys

from trainfix.core.index import Index

patch = Index().load(sys.argv[1])
found = {"digest": None, "matches": False, "probed": False}
if patch.fingerprint:
    found.update(digest=patch.fingerprint.digest(), matches=patch.fingerprint.matches())
if patch.probe and not found["matches"]:
    importlib.import_module(patch.library)
    found["probed"] = bool(patch.probe())
print(json.dumps(found))
