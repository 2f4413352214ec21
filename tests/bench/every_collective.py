"""A rank that runs every collective's benchmark in one job, to save the start of ten."""

import sys

import torch.distributed as dist

from ringway._bench import catalog, collectives, events, worker
from ringway._bench.plan import Plan

plan = Plan.model_validate_json(sys.argv[1])
worker.join(plan, "gloo")
for name in catalog.COLLECTIVES:
    changes = {"benchmark": name, "counts": (0,) if name == "barrier" else plan.counts}
    for event in collectives.run(plan.model_copy(update=changes)):
        if dist.get_rank() == 0:
            events.emit(event)
dist.barrier()
dist.destroy_process_group()
