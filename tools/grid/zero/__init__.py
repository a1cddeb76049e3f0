"""ZeRO against plain PyTorch: see docs/deepspeed-grid.md."""
