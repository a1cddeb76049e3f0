"""Import Trainer, and train."""

from trainfix.repros.jobs.trainer import prepare, train
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(prepare)  # the import is what is tested
repro.case("train")(train)
