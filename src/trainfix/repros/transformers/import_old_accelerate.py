"""Import Trainer, and train."""

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)  # the import is what is tested
repro.case("train")(_trainer.train)
