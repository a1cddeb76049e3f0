"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge

EDGES = {
    "prefetch_bucket_float": [
        Edge("transformers", "4.33", "transformers.integrations.deepspeed:HfTrainerDeepSpeedConfig")
    ],
}
