"""Score GRPO's completions under the distribution that they were drawn from."""

from __future__ import annotations

from typing import Any


def temperature_of(trainer: Any) -> float:
    """A script may have changed it since. Under vLLM there is no `generation_config`."""
    return getattr(trainer, "generation_config", trainer.args).temperature or 1


def tempered(output: Any, temperature: float) -> Any:
    output.logits = output.logits / temperature
    return output
