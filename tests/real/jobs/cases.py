from tests.real.jobs import healthy, mistakes, on_ranks, support

__all__ = ["healthy", "mistakes", "on_ranks", "repro"]
repro = support.repro
