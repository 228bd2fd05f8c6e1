"""Train under your own Lightning Trainer, and reload the best checkpoint: python own_trainer.py [key=value ...]"""

import sys

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import lsr_lightning


def train_point(*overrides, max_steps=30):
    """A step is one iteration of collecting and learning, and an epoch is `eval_every` env steps."""
    module = lsr_lightning.ResetGame.from_settings("task=point", "eval_every=8000", *overrides)
    checkpoint = ModelCheckpoint(monitor="skill_reach", mode="max")
    trainer = Trainer(
        accelerator="cpu",
        max_steps=max_steps,
        logger=CSVLogger("logs"),
        log_every_n_steps=1,
        callbacks=[checkpoint, LearningRateMonitor(), EarlyStopping("skill_reach", mode="max", stopping_threshold=10)],
    )
    trainer.fit(module)
    module.close()

    best_module = lsr_lightning.ResetGame.load_from_checkpoint(checkpoint.best_model_path)
    (metrics,) = trainer.validate(best_module)
    return checkpoint.best_model_path, metrics


if __name__ == "__main__":
    path, _ = train_point(*sys.argv[1:])
    print(f"Next: lsr transfer task=waypoints skills={path}")
