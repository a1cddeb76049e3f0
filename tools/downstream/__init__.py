"""Public programs that are built on Trainer, pinned and unedited, against plain PyTorch."""
