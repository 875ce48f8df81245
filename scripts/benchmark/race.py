"""Us and the peers in turn, on one input."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from math import prod
from statistics import median

import torch

import vesselflow
from scripts.benchmark.inputs import Input
from scripts.benchmark.meter import Timing, timed, with_peak_memory
from scripts.benchmark.peers import SLOW_PEERS, fast_peers
from scripts.experiments.command import Row
from vesselflow.evaluation import dice
from vesselflow.networks.precision import fast_dtype

OUTPUTS = {"mask": ("mask",), "mask and V(p)": ("mask", "vesselness")}
CPU_TARGETS = {"mask": {2: 2.0, 3: 3.0}, "mask and V(p)": {2: 1.0, 3: 1.5}}  # Times sooner than SimpleITK.
GPU_TARGETS = {"mask": {"picture": 0.010, "head": 0.25}, "mask and V(p)": {"picture": 0.015, "head": 0.5}}  # Seconds.


def precisions(device: torch.device) -> dict[str, bool]:
    """The `float32` option for each precision that the hardware has, the default first."""
    return ({"bfloat16": False} if fast_dtype(device) == torch.bfloat16 else {}) | {"float32": True}


def _segment(item: Input, outputs: str, device: torch.device, float32: bool) -> vesselflow.Segmentation:
    return vesselflow.segment(item.image, item.spacing, OUTPUTS[outputs], device=str(device), float32=float32)


def _target(item: Input, outputs: str, row: Row, gpu: bool) -> Row:
    if gpu:
        seconds = GPU_TARGETS[outputs].get(item.name)
        return {"target seconds": seconds, "met": seconds and row["seconds"] <= seconds}
    if item.name == "dense" and outputs != "mask":
        return {}
    ratio = CPU_TARGETS[outputs][len(item.shape)]
    return {"target": ratio, "met": row["times sooner than SimpleITK"] >= ratio}


def _ratio(theirs: list[Timing], ours: list[Timing]) -> float:
    """The median of each round's ratio, in which a change of the machine's load cancels."""
    if len(theirs) < len(ours):
        return theirs[0].seconds / median(timing.seconds for timing in ours)
    return median(their.seconds / our.seconds for their, our in zip(theirs, ours))


def _run(
    calls: Mapping[str, Callable[[], object]], once: Collection[str], rounds: int, gpu: bool
) -> tuple[dict[str, list[Timing]], dict[str, Row]]:
    """The first round takes the memory and warms up. Its time counts only for those that run once."""
    timings: dict[str, list[Timing]] = {}
    memory: dict[str, Row] = {}
    for name, call in calls.items():
        first, memory[name] = with_peak_memory(call, gpu)
        timings[name] = [first] if name in once else []
    for _ in range(rounds):
        for name, call in calls.items():
            if name not in once:
                timings[name].append(timed(call))
    return timings, memory


def race(item: Input, device: torch.device, rounds: int, slow_peers: str) -> Iterator[Row]:
    """`slow_peers` is "all" to run scikit-image in every round, "once", or "fast" to leave it out."""
    gpu, modes = device.type == "cuda", precisions(device)
    variants = {f"{outputs}, {precision}": (outputs, precision) for precision in modes for outputs in OUTPUTS}
    ours = {name: partial(_segment, item, out, device, modes[mode]) for name, (out, mode) in variants.items()}
    fast = {name: partial(peer, item) for name, peer in fast_peers(gpu).items()}
    slow = {name: partial(peer, item) for name, peer in SLOW_PEERS.items() if slow_peers != "fast"}
    # Before anything is measured, this also loads the weights.
    exact = _segment(item, "mask", torch.device("cpu"), True).mask
    agreement = {mode: dice(_segment(item, "mask", device, modes[mode]).mask, exact) for mode in modes}
    timings, memory = _run(ours | fast | slow, slow if slow_peers == "once" else (), rounds, gpu)
    for name, taken in timings.items():
        seconds, cpu_seconds = map(median, zip(*taken))
        row = {"input": item.label, "method": name, "runs": len(taken), "seconds": seconds, "CPU seconds": cpu_seconds}
        row |= {"ns a pixel": round(1e9 * seconds / prod(item.shape)), **memory[name]}
        if name in variants:
            outputs, precision = variants[name]
            row |= {f"times sooner than {peer}": _ratio(timings[peer], taken) for peer in (*fast, *slow)}
            row["Dice with the CPU's float32 mask"] = agreement[precision]
            if precision == next(iter(modes)):
                row |= _target(item, outputs, row, gpu)
        yield row
