"""Whether a job's own first steps obey the arithmetic of training.

`watching` runs in each rank and only takes notes. `rules` judges the notes of all ranks.
"""
