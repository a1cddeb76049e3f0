"""Trainer on a pretrained model, against plain PyTorch."""
