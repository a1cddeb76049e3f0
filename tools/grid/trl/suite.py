"""Where TRL's grid runs, and what it lets pass."""

from __future__ import annotations

from tools.grid.suite import Exemption, Suite, of_its_day

# GRPO imports it, and only an extra of TRL's installs it.
_REQUESTS = (
    *("certifi==2026.10.19.post1", "charset-normalizer==3.5.3"),
    *("requests==2.34.2", "urllib3==2.8.1"),
)
_NEIGHBOURS = {
    "0.11": ("peft==0.13.2",),
    "0.13": ("peft==0.15.2",),
    "0.20": ("peft==0.17.1",),
    "1.0": ("peft==0.22.0", *_REQUESTS),
}

SUITE = Suite(
    "trl",
    "tools.grid.trl.cases",
    since="0.11",
    exemptions=[Exemption("trl-needs-triton", "^(?!.*objective=Reward)")],
    beside=lambda release: of_its_day(_NEIGHBOURS, release),
)
