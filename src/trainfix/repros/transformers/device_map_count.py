"""Trainer on a model whose head is on a second GPU."""

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import USUAL, add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)
JOB = trainer_job(device="device-map")

add_case(repro, "Llama", JOB._replace(accumulation=2))
add_case(repro, "with LoRA", JOB._replace(lora=True), when=releases("peft"))
add_case(repro, "a model that takes no count", JOB, TakesNoCount, healthy=True)
add_case(repro, "one device", USUAL, healthy=True)
