"""List this host's devices."""

import dataclasses
import platform
from collections.abc import Iterator
from typing import Any

import psutil

from ringway._core.cores import usable_cores
from ringway._core.units import format_size
from ringway._drivers import finding

Record = dict[str, Any]


def of_opencl() -> list[Record]:
    return [{**dataclasses.asdict(found), "serves": "ringway.array"} for found in finding.local()]


def of_pytorch() -> Iterator[Record]:
    """Its accelerators and the CPU, or nothing where it is not installed."""
    try:
        import torch
    except ImportError:
        return
    shared = {"platform": "PyTorch", "version": str(torch.__version__), "serves": "PyTorch"}
    memory = psutil.virtual_memory().total
    for kind in ("cuda", "xpu"):
        module = torch.get_device_module(kind)
        for number in range(module.device_count()):
            card = module.get_device_properties(number)
            own = {"spec": f"{kind}:{number}", "name": card.name, "memory": card.total_memory}
            yield own | {"kind": "gpu", "float64": getattr(card, "has_fp64", True)} | shared
    if torch.mps.is_available():
        own = {"spec": "mps", "name": "Apple GPU", "memory": torch.mps.recommended_max_memory()}
        yield own | {"kind": "gpu", "float64": False} | shared
    own = {"spec": "cpu", "name": platform.processor() or platform.machine(), "memory": memory}
    yield own | {"kind": "cpu", "float64": True, "compute_units": usable_cores()} | shared


def described(device: Record) -> str:
    abilities = ["float64" if device["float64"] else "no float64"]
    if "compute_units" in device:
        abilities.insert(0, f"{device['compute_units']} compute units")
    if "largest_buffer" in device:
        abilities += [
            "64-bit atomics" if device["atomics64"] else "no 64-bit atomics",
            f"arrays up to {format_size(device['largest_buffer'])}",
            f"groups of {device['largest_group']} with {format_size(device['local_memory'])}",
        ]
    lines = [
        f"{device['name']}: {device['kind']}, {format_size(device['memory'])}",
        f"for {device['serves']}, through {device['platform']} {device['version']}",
        ", ".join(abilities),
    ]
    if device["serves"] == device["platform"]:
        lines[1] = f"for {device['platform']} {device['version']}"
    return f"{device['spec']:<10}" + f"\n{'':<10}".join(lines)
