"""Trains `point` for ten times its default steps, and prints the memory use and throughput of each interval."""

import os
import tempfile
import threading
import time
from pathlib import Path

import psutil

import lsr_lightning
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.training.settings import compose_train_config

INTERVAL_COUNT = 10


def monitor_memory(run, interval_steps, rss_by_interval):
    """Once a second, stores this process's resident bytes under the index of the interval that `run` is in."""
    while True:
        time.sleep(1)
        records = run.read_metrics()
        if records:
            interval_index = int(records[-1]["steps"] - 1) // interval_steps
            rss_by_interval[interval_index] = psutil.Process().memory_info().rss


def main():
    interval_steps = compose_train_config({"task": "point"}).steps
    rss_by_interval = {}
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LSR_HOME"] = directory
        run = Run(Path(directory, "run"))
        threading.Thread(target=monitor_memory, args=(run, interval_steps, rss_by_interval), daemon=True).start()
        learner = {"buffer_size": interval_steps // 2}  # fills early, so that later growth indicates a leak
        lsr_lightning.train(task="point", steps=INTERVAL_COUNT * interval_steps, out=run.path, learner=learner)
        seconds_by_step = {0: 0.0} | {record["steps"]: record["seconds"] for record in run.read_metrics()}

    print("| Steps | Memory (MB) | Steps/s |\n|---|---|---|")
    for index in range(INTERVAL_COUNT):
        first_step = index * interval_steps
        last_step = first_step + interval_steps
        steps_per_second = interval_steps / (seconds_by_step[last_step] - seconds_by_step[first_step])
        print(f"| {last_step:,} | {rss_by_interval[index] / 1e6:.0f} | {steps_per_second:,.0f} |")


if __name__ == "__main__":
    main()
