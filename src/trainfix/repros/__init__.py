"""One reproducer a patch, at `<library>/<bug>.py`, and the kit that runs them."""
