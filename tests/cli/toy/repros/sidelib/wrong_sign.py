import sidelib
from trainfix.repros.kit.reproducer import Reproducer, require

repro = Reproducer()


@repro.case("a negative number")
def negative(rank):
    require(sidelib.sign(-2) == -1, "the sign is wrong")
