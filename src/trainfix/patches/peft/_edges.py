"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge

EDGES = {"misread_patterns": [Edge("peft", "0.14", "peft.utils.other:get_pattern_key")]}
