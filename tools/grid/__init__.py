"""DeepSpeed against plain PyTorch, over many set-ups: see docs/deepspeed-grid.md."""
