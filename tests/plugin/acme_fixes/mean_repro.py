import statistics

import acmelib

from trainfix.repros.kit.reproducer import Reproducer, require

repro = Reproducer()


@repro.case("an odd sum")
def odd_sum(rank):
    require(acmelib.mean([1, 2]) == statistics.mean([1, 2]), "the mean is rounded")
