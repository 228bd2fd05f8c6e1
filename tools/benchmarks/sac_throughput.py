"""Compares our SAC with Stable-Baselines3 and SBX on the same two cores or GPU, in interleaved repeats. Linux only."""

import argparse
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch

from lsr_lightning.networks.precision import select_compute_dtype

COUNT_PER_REPEAT = 800  # of updates, or of env steps
BENCHMARKS = ("update", "loop")
BASELINES = {"sbx": "SBX", "sb3": "Stable-Baselines3"}
MATMUL_TITLE = "Matrix products alone"


def start_worker(name, cores):
    """Starts sac_worker.py for `name`, which is LIBRARY-VARIANT, pinned to the core indices `cores`."""
    command = [sys.executable, Path(__file__).with_name("sac_worker.py"), name, ",".join(map(str, cores))]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )


def start_cpu_workers(cores, baselines):
    """Returns the workers of each table row. A row's workers run concurrently, and their rates are summed."""
    precision = "bf16" if select_compute_dtype("auto", "cpu") == torch.bfloat16 else "fp32"
    rows = {f"lsr-lightning, {precision}": [start_worker(f"lsr-{precision}", cores)]}
    if precision != "fp32":
        rows["lsr-lightning, fp32"] = [start_worker("lsr-fp32", cores)]
    for library, title in baselines.items():
        rows[f"{title}, fp32, one process"] = [start_worker(f"{library}-cpu", cores)]
        rows[f"{title}, fp32, a process on each core"] = [start_worker(f"{library}-cpu", [core]) for core in cores]
    matmul_workers = [start_worker(f"matmul-{precision}", [core]) for core in cores]
    rows[f"{MATMUL_TITLE}, {precision}, a process on each core"] = matmul_workers
    return rows


def start_gpu_workers(cores, baselines):
    libraries = {"lsr": "lsr-lightning"} | baselines
    return {title: [start_worker(f"{library}-gpu", cores)] for library, title in libraries.items()}


def read_response(worker):
    line = worker.stdout.readline()
    if not line:
        sys.exit(f"a worker failed; to see its error, run: {' '.join(map(str, worker.args))}")
    return line


def measure_rate(workers, benchmark):
    for worker in workers:
        print(benchmark, COUNT_PER_REPEAT, file=worker.stdin, flush=True)
    return sum(float(read_response(worker)) for worker in workers)


def print_table(titles, rates):
    """`rates` maps (title, benchmark) to the rate of each repeat. A ratio is the first row's median over this row's."""
    print("| | SAC updates/s | Our ratio | Env steps/s, whole loop | Our ratio |\n|---|---|---|---|---|")
    for title in titles:
        cells = []
        for benchmark in BENCHMARKS:
            samples = rates.get((title, benchmark))
            if not samples:
                cells += ["", ""]
                continue
            ratio = median(rates[titles[0], benchmark]) / median(samples)
            cells += [f"{median(samples):.0f} ({min(samples):.0f} to {max(samples):.0f})", f"{ratio:.2f}x"]
        print(f"| {title} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--gpu", action="store_true", help="use a GPU and all cores; SBX requires jax[cuda]")
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--libraries", nargs="+", choices=BASELINES, default=list(BASELINES), help="the baselines")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    baselines = {library: BASELINES[library] for library in arguments.libraries}
    if arguments.gpu:
        device_name = torch.cuda.get_device_name()
        rows = start_gpu_workers(cores, baselines)
    else:
        cores = cores[:2]
        device_name = torch.cpu.get_capabilities()["cpu_name"]
        rows = start_cpu_workers(cores, baselines)
    for workers in rows.values():
        for worker in workers:
            read_response(worker)  # blocks until it has warmed up

    rates = defaultdict(list)
    for repeat in range(arguments.repeats):
        print(f"repeat {repeat + 1} of {arguments.repeats}", file=sys.stderr)
        for benchmark in arguments.benchmarks:
            for title, workers in rows.items():
                if benchmark == "update" or not title.startswith(MATMUL_TITLE):
                    rates[title, benchmark].append(measure_rate(workers, benchmark))

    print(f"{device_name}, {len(cores)} cores; median (minimum to maximum) of {arguments.repeats}\n")
    print_table(list(rows), rates)


if __name__ == "__main__":
    main()
