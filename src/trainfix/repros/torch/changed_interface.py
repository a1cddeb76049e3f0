"""Small programs that were written for other releases of torch."""

from trainfix.repros.torch._examples import examples, loading, names, optimizers, schedulers

__all__ = ["loading", "names", "optimizers", "repro", "schedulers"]

repro = examples.reproducer(optimizers.prepare)
