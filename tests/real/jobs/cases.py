from tests.real.jobs import data_parallel, healthy, mistakes, on_ranks, support

__all__ = ["data_parallel", "healthy", "mistakes", "on_ranks", "repro"]
repro = support.repro
