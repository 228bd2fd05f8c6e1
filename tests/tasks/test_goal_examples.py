from pathlib import Path

import numpy as np
import pytest
from helpers import get_cli_error

import lsr_lightning
from lsr_lightning.tasks.goal_examples import load_goal_examples

EXPECTED_GOALS = [[3, -2.5, 0, 0.001], [3.25, -2, 0, 0]]
PLAIN_CSV = "3,-2.5,0,1e-3\n3.25,-2,0,0\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV,
        "\ufeffx,y,vx,vy\r\n" + PLAIN_CSV.replace("\n", "\r\n"),
        "\n\n" + PLAIN_CSV.replace("\n", "\n \n,,,\n"),
        "# x y vx vy\n" + PLAIN_CSV.replace(",", "  "),
        PLAIN_CSV.replace(",", ";"),
        "sep=;\n" + PLAIN_CSV.replace(",", ";"),
        "Goal poses, 2026,,\n\nx,y,vx,vy\n" + PLAIN_CSV,
        "Goals of the robot\nx y vx vy\n" + PLAIN_CSV.replace(",", " "),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", ", ").replace("\n", ",\n"),
        '"x, m","y, m",vx,vy\n"3","-2.5","0","0.001"\n3.25,-2,0,0',
    ],
)
def test_load_goal_examples_accepts_csv_dialects(text):
    Path("goals.csv").write_bytes(text.encode())
    assert load_goal_examples("goals.csv", 4).tolist() == EXPECTED_GOALS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"x,y,vx,vy\n", "has no rows"),
        (b"1,2,3,4\n\n1,2,3\n", "row 3 has 3 values; expected 4"),
        (b"1,2,3,4\n1,nan,3,4\n", "row 2, column 2 is 'nan'; expected a finite number"),
        (b"nan,nan,nan,nan\n1,2,3,4\n", "row 1, column 1 is 'nan'"),
        (b"1,2,3,4\n#N/A,2,3,4\n", "row 2, column 1 is '#N/A'"),
        (b"vx,vy,x,y\n1,2,3,4\n", "the header has x in column 3"),
        (b"NA,NA,NA,NA\n1,2,3,4\n", "row 1, column 1 is 'NA'"),
        (b"0,1,2,3\n1,2,3,4\n", "may be a header"),
        (b"x,2,3\n1,2,3,4\n", "row 1 has 3 values"),
        (b"1,2,,4\n", "row 1, column 3 is ''"),
        (b"1,y,3,4\n1,2,3,4\n", "row 1, column 2 is 'y'"),
        (b"1,5;2,5;3,5;4,5\n1;2;3;4\n", "with a decimal point"),
        (PLAIN_CSV.encode("utf-16"), "UTF-8"),
        (np.zeros((2, 5)), "row 1 has shape (5,); expected 4"),
        (np.zeros((0, 4)), "has no rows"),
        (np.array([[0, 0, 0, 0], [0, 0, np.nan, 0]]), "row 2, column 3 is nan"),
        (np.array([{}]), "not an array of numbers"),
    ],
)
def test_train_rejects_invalid_goal_examples_before_creating_run(capsys, content, message):
    if isinstance(content, bytes):
        file = Path("goals.csv")
        file.write_bytes(content)
    else:
        file = Path("goals.npy")
        np.save(file, content)
    line = get_cli_error(capsys, "train", "task=point", f"goal_examples={file}")
    assert message in line
    assert file.name in line
    assert not Path("runs").exists()


def test_load_goal_examples_skips_pandas_index_header():
    np.savetxt("goals.csv", np.ones((2, 22)), delimiter=",", header=",".join(map(str, range(22))), comments="")
    assert load_goal_examples("goals.csv", 22).tolist() == [[1] * 22] * 2


@pytest.mark.slow
def test_goal_examples_define_goal_and_resume_needs_no_file():
    np.save("goals.npy", np.random.default_rng(0).normal([3, -2, 0, 0], 0.1, (50, 4)))
    run = lsr_lightning.train(task="point", goal_examples="goals.npy", steps=40_000, eval=False)
    Path("goals.npy").unlink()
    agent = lsr_lightning.load(lsr_lightning.resume(run, steps=41_600))
    world = agent.task.world(1)
    for _ in range(100):
        obs = world.step(agent.act(world.observe())).obs
    assert np.linalg.norm(obs[0, :2] - [3, -2]) < 0.7
