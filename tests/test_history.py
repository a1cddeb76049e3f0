"""Each upstream fix that `evidence/<library>/history.toml` lists has one fate, and it is real."""

import pytest

from tools.evidence.code import INDEX
from tools.stacks.declaration import EVIDENCE, read_toml
from trainfix.core.faults import known_faults

FATES = {"patch": set(INDEX.ids), "fault": {fault.id for fault in known_faults()}, "out": None}


@pytest.mark.parametrize("path", sorted(EVIDENCE.glob("*/history.toml")), ids=lambda p: p.parts[-2])
def test_a_fix_is_patched_or_a_known_fault_or_out_of_scope_for_a_reason(path):
    history = read_toml(path, dict)
    assert set(history) == {"read", "fixes"} and history["read"] and history["fixes"]
    for fix in history["fixes"]:
        (fate,) = fix.keys() - {"ref", "what"}
        assert fix["ref"] and fix["what"] and fix[fate], fix
        assert FATES[fate] is None or fix[fate] in FATES[fate], fix
