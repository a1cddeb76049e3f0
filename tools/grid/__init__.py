"""Each library against plain PyTorch, over many jobs: see docs/grids.md."""
