"""Random network distillation (Burda et al., 2018)."""

from dataclasses import dataclass

from torch import Tensor, nn

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm


class RNDReward(RewardTerm):
    """RND's novelty bonus: the error of a network that is trained to predict a fixed random network."""

    @dataclass
    class Options:
        width: int = config_field("Units in each of two hidden layers.", 256, minimum=1, maximum=4096)
        outputs: int = config_field("Output size of both networks.", 512, minimum=1, maximum=4096)
        lr: float = config_field("Learning rate of the predictor.", 1e-4, exclusive_minimum=0, maximum=1)
        fit_share: float = config_field(
            "Updates of the predictor per update of the player.", 1.0, exclusive_minimum=0, maximum=16
        )
        whole_state: bool = config_field("Use the raw observation, not only the goal's coordinates.", True)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        state_size = len(self._get_state(context.example_observation))
        self.target = build_mlp(state_size, [options.width] * 2, options.outputs).requires_grad_(False)
        self.predictor = build_mlp(state_size, [options.width] * 2, options.outputs)
        for parameter in self.target.parameters():
            nn.init.normal_(parameter, std=1.6 / options.width**0.5)  # R3L's 0.1 at width 256
        self.optimizer = build_adam(self.predictor, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        return self.compute_error(steps.obs[:, 1:])

    def compute_error(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to the predictor's mean squared error [...]."""
        state = self._get_state(obs)
        return (self.predictor(state) - self.target(state)).square().mean(-1)

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        replay = experience.replays[self.context.player]
        for _ in range(experience.scale_update_count(self.options.fit_share)):
            obs = replay.data["next_obs"][replay.sample_indices(self.context.batch_size, experience.generator)]
            loss = apply_gradient_step(self.optimizer, self.compute_error(obs).mean())
        return {"loss": loss}

    def _get_state(self, obs: Tensor) -> Tensor:
        task = self.context.task
        if task.goal_space and not self.options.whole_state:
            return task.skill_state(obs)  # an object moves only after the robot has found it
        return obs if self.options.whole_state else task.normalize_goal_state(task.goal_state(obs))
