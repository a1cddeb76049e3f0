"""Train DPO under the Jensen-Shannon divergence, and compare with its formula."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import objectives, trl
from trainfix.repros.kit.reproducer import releases

AS_TEXT: dict[str, Any] = {
    "objective": objectives.dpo_jensen_shannon,
    "f_divergence_type": "js_divergence",
    "when": releases("trl", since="0.9.6"),
}
repro = trl.reproducer("DPO")
trl.add_case(repro, "a string", trl.DPO, **AS_TEXT)
trl.add_case(repro, "the default", trl.DPO, healthy=True)
