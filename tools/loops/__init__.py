"""Generates training loops, and runs each unpatched, patched and in plain PyTorch."""
