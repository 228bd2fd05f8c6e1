"""Stores a run's agent in the package, for `lsr demo`: python tools/make_demo.py runs/ant"""

import argparse

from lsr_lightning.runs.checkpoint import save_checkpoint
from lsr_lightning.runs.loading import DEMO_PATH, extract_counters, load_source, restore_skills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a run directory, a checkpoint or a models:/ URI")
    checkpoint, _ = load_source(parser.parse_args().source)
    save_checkpoint(restore_skills(checkpoint).to_checkpoint() | extract_counters(checkpoint), DEMO_PATH)


if __name__ == "__main__":
    main()
