"""One library's SAC in its own process, for sac_throughput.py: python sac_worker.py LIBRARY-VARIANT CORES

It prints `ready` after warming up, then answers each input line `BENCHMARK COUNT` with a rate per second.
Each `setup_*` function returns its benchmarks, which map a count to seconds. Imports are deferred until the CPU
affinity is set.
"""

import os
import sys
import tempfile
import time
from functools import partial

# The paper's size: 2 × 256, batch 256, twin critics; the actor and temperature are updated on every update.
WIDTH = 256
BATCH_SIZE = 256
NUM_ENVS = 16
ROLLOUT_LENGTH = 25
ITERATION_STEPS = NUM_ENVS * ROLLOUT_LENGTH  # also the number of updates in an iteration
WARMUP_STEPS = 4800
UPDATE_FLOPS = 600e6  # 16 products of 256 × 256 matrices, and an eighth as much in the first and last layers


def setup_lsr(variant):
    """`variant` is bf16, fp32 or gpu."""
    import torch

    import lsr_lightning
    from lsr_lightning.game.reset_game import ResetGame
    from lsr_lightning.networks.precision import select_compute_dtype, use_onednn_matmul
    from lsr_lightning.rewards.term import Experience
    from lsr_lightning.training.settings import compose_train_config

    device = "cuda" if variant == "gpu" else "cpu"
    precision = "auto" if variant == "gpu" else variant
    settings = {
        "task": "ant",
        "robots": NUM_ENVS,
        "warmup": WARMUP_STEPS,
        "exact_physics": True,
        "collect": ROLLOUT_LENGTH,
        "learner": {
            "width": WIDTH,
            "actor_width": WIDTH,
            "critics": 2,
            "batch_size": BATCH_SIZE,
            "updates_per_step": 1,
            "actor_every": 1,
            "n_step": 1,
            "layer_norm": False,
            "precision": precision,
        },
        "reset": {"update_share": 1, "turn": 100},
        "forward": {"update_share": 1, "turn": 100, "borrow": 0},
        "trainer": {"accelerator": device, "enable_progress_bar": False},
    }
    torch.set_num_threads(1)
    game = ResetGame(compose_train_config(settings)).to(device)
    game.setup_rollout()
    game.on_train_start()  # moves the captured updates to `device`
    while game.env_steps <= WARMUP_STEPS:
        game.training_step()

    def update_players():
        """Runs one iteration's updates, including replay sampling and all reward terms."""
        for name, player in game.players.items():
            experience = Experience(game.replays, ITERATION_STEPS // len(game.players), game.generators[name])
            game.executor.submit(partial(player.learn, experience, lr_multiplier=1.0))
        game.executor.join()
        game.log_iteration(game.executor.pop_metrics())  # synchronizes with the GPU

    def time_updates(count):
        start_time = time.perf_counter()
        with use_onednn_matmul(select_compute_dtype(precision, device)):
            for _ in range(count // ITERATION_STEPS):
                update_players()
        return time.perf_counter() - start_time

    def time_loop(count):
        """Times `lsr train` itself, between two of its metric records."""
        first_step = WARMUP_STEPS + ITERATION_STEPS
        last_step = first_step + count
        with tempfile.TemporaryDirectory() as directory:
            os.environ["LSR_HOME"] = directory
            run = lsr_lightning.train(
                **settings,
                steps=last_step + ITERATION_STEPS,
                eval_every=0,
                log_every=ITERATION_STEPS,
                out=f"{directory}/run",
            )
            seconds_by_step = {record["steps"]: record["seconds"] for record in run.read_metrics()}
        return seconds_by_step[last_step] - seconds_by_step[first_step]

    return {"update": time_updates, "loop": time_loop}


def setup_baseline(library, variant):
    """`library` is sbx or sb3, and `variant` is cpu or gpu."""
    device = "cuda" if variant == "gpu" else "cpu"
    # By default, JAX uses any available GPU and preallocates most of its memory.
    os.environ.update(JAX_PLATFORMS=device, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    import gymnasium
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv

    if library == "sbx":
        from sbx import SAC
    else:
        from stable_baselines3 import SAC
    torch.set_num_threads(len(os.sched_getaffinity(0)))

    def make_ant():
        env = gymnasium.make(
            "Ant-v5",
            terminate_when_unhealthy=False,
            exclude_current_positions_from_observation=False,
            include_cfrc_ext_in_observation=False,
        )
        env.unwrapped.model.actuator_gear[:, 0] = 30
        return env

    model = SAC(
        "MlpPolicy",
        DummyVecEnv([make_ant] * NUM_ENVS),
        batch_size=BATCH_SIZE,
        learning_starts=WARMUP_STEPS,
        policy_kwargs={"net_arch": [WIDTH, WIDTH]},
        train_freq=ROLLOUT_LENGTH,
        gradient_steps=ITERATION_STEPS,
        buffer_size=200_000,
        device=device,
    )
    model.learn(WARMUP_STEPS + ITERATION_STEPS)  # also compiles SBX's update

    def time_updates(count):
        start_time = time.perf_counter()
        for _ in range(count // ITERATION_STEPS):
            model.train(ITERATION_STEPS, BATCH_SIZE)
        return time.perf_counter() - start_time

    def time_loop(count):
        start_time = time.perf_counter()
        model.learn(count, reset_num_timesteps=False)
        return time.perf_counter() - start_time

    return {"update": time_updates, "loop": time_loop}


def setup_matmul_bound(precision):
    """An upper bound on the update rate: only `UPDATE_FLOPS`, as matrix products of an efficient size."""
    import torch

    torch.set_num_threads(1)
    size = 1024
    matrix = torch.randn(size, size, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    matrix @ matrix  # warm-up

    def time_updates(count):
        product_count = round(count * UPDATE_FLOPS / (2 * size**3))
        start_time = time.perf_counter()
        for _ in range(product_count):
            matrix @ matrix
        return time.perf_counter() - start_time

    return {"update": time_updates}


def main():
    library, variant = sys.argv[1].split("-")
    os.sched_setaffinity(0, {int(core) for core in sys.argv[2].split(",")})
    response_stream = sys.stdout
    sys.stdout = sys.stderr  # keeps the libraries' output out of the responses
    if library == "lsr":
        benchmarks = setup_lsr(variant)
    elif library == "matmul":
        benchmarks = setup_matmul_bound(variant)
    else:
        benchmarks = setup_baseline(library, variant)
    print("ready", file=response_stream, flush=True)
    for line in sys.stdin:
        benchmark, count = line.split()
        seconds = benchmarks[benchmark](int(count))
        print(int(count) / seconds, file=response_stream, flush=True)


if __name__ == "__main__":
    main()
