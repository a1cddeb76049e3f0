"""Small jobs for `trainfix check`, as users write them: healthy ones, and classic mistakes.

A case's name is "KIND: what it does". KIND is the finding that it must give, or "healthy", which
may be followed by the rules that must be seen to hold. "KIND?" must give that finding, and
no more than warnings.

With JOBS_GPU_EVERY=N, only every N-th job uses the GPUs, and the others run on the CPU.
"""
