"""Print each DeepSpeed reproducer's faulty job that `audit --config` would set aside."""

import importlib
import json
import sys
from pathlib import Path

from trainfix.audit.configuration import lacking
from trainfix.core.index import Index
from trainfix.repros.jobs.job import Job


def configuration(job):
    zero = {"stage": job.stage, "overlap_comm": job.overlap}
    zero.update({"offload_optimizer": {"device": "cpu"}} if job.offload else {})
    return {
        "zero_optimization": zero,
        "gradient_accumulation_steps": job.accumulation,
        **{kind: {"enabled": job.precision.startswith(kind)} for kind in ("fp16", "bf16")},
        "data_types": {"grad_accum_dtype": "fp32" if "sum" in job.precision else None},
        "checkpoint": {"writer": None if job.writer == "torch" else {"type": job.writer}},
    }


def main(path):
    index, checked = Index(), 0
    for patch_id in (patch_id for patch_id in index.ids if patch_id.startswith("deepspeed-")):
        if any(word in patch_id for word in ("muon", "hpz", "mics")):  # `Job` cannot say these
            continue
        for case in importlib.import_module(index.reproducer(patch_id)).repro.cases.values():
            job = getattr(case.body, "keywords", {}).get("job")
            if isinstance(job, Job) and not case.healthy:
                path.write_text(json.dumps(configuration(job)))
                unmet = index.load(patch_id).meets.unmet(lacking([str(path)], print))
                checked += 1
                if unmet:
                    print(f"{patch_id}: {job} is said to need {unmet}")
    assert checked > 50, checked


if __name__ == "__main__":
    main(Path(sys.argv[1]))
