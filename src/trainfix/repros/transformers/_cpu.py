"""The argument that keeps Trainer on the CPU, which 4.32 renamed."""

from __future__ import annotations

from typing import Any


def on_the_cpu() -> dict[str, Any]:
    from transformers import TrainingArguments

    return {"use_cpu" if hasattr(TrainingArguments, "use_cpu") else "no_cuda": True}
