"""Run a script untouched, and write down what its default group was and how much that sent.

python counted.py SCRIPT [ARGS...]
"""

import json
import runpy
import sys
from pathlib import Path

import torch.distributed as dist

groups = []
original = dist.init_process_group


def init_process_group(*args, **kwargs):
    original(*args, **kwargs)
    groups.append((dist.get_backend(), dist.group.WORLD))  # The script may destroy it.


dist.init_process_group = init_process_group
del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).parent)
runpy.run_path(sys.argv[0], run_name="__main__")

((backend, group),) = groups
counts = {"backend": backend, "size": group.size(), "sent": getattr(group, "bytes_sent", None)}
Path(f"counts-{group.rank()}.json").write_text(json.dumps(counts))
