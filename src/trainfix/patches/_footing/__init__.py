"""Where each framework's checkpoint keeps its note of the patches that have a footing."""
