"""Stands for the reproducer of another package's patch that names none."""

from trainfix.repros.kit.reproducer import CannotRun

raise CannotRun("the patch declares no reproducer")
