from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(prepare)
add_case(repro, "a sum over the count", trainer_job(model="t5", accumulation=4, loss="count-func"))
add_case(repro, "a causal model", trainer_job(accumulation=4, rows="uneven"), healthy=True)
