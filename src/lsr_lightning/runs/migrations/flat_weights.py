"""Splits the flat weight vectors of format 2 into the parameters of `nn.Sequential`.

A vector held, for each layer, the weight matrices of all ensemble members and then their biases.
"""

import re
from itertools import pairwise
from typing import Any

from torch import Tensor

from lsr_lightning.config.schema import LearnerConfig, TrainConfig

State = dict[str, Any]

_NEW_NAMES = {"actor": "actor", "critics": "critic", "targets": "target_critic"}


def split_actor_weights(policy: State, learner: LearnerConfig, action_size: int) -> State:
    """Converts the state dict of a `Policy`."""
    weights: State = {}
    for key, value in policy.items():
        if key.endswith(".weights") and key.startswith("actors."):
            parameters = _split_network("actor", value, learner, action_size)
            weights |= {key.removesuffix("weights") + name: tensor for name, tensor in parameters.items()}
        else:
            weights[key.replace("senses.", "encoder.", 1)] = value
    return weights


def split_learner_weights(weights: State, config: TrainConfig, action_size: int) -> State:
    """Converts the SAC entries in the state dict of a `ResetGame`, and keeps the others."""
    converted = {}
    for key, value in weights.items():
        match = re.fullmatch(r"(\w+)_player\.sac\.(\d+)\.(\w+)(\.weights)?", key)
        if not match:
            converted[key] = value
            continue
        player, index, name, is_network = match.groups()
        prefix = f"{player}_player.algorithms.{index}."
        if is_network:
            parameters = _split_network(name, value, config.get_learner_config(player), action_size)
            converted |= {f"{prefix}{_NEW_NAMES[name]}.{key}": tensor for key, tensor in parameters.items()}
        else:
            converted[prefix + ("_extra_state" if name == "updates" else name)] = value
    return converted


def split_optimizer_states(optimizers: list[State], weights: State, config: TrainConfig, action_size: int) -> None:
    """Converts the optimizers of each SAC in place. Those of reward terms, which lie between them, do not change."""
    index = 0
    for key, critic_weights in weights.items():
        if match := re.fullmatch(r"(\w+)_player\.sac\.\d+\.critics\.weights", key):
            learner = config.get_learner_config(match[1])
            while not _is_sac_pair(optimizers[index], optimizers[index + 1], critic_weights, learner):
                index += 1
            actor_weights = weights[key.replace(".critics.", ".actor.")]
            _split_optimizer(optimizers[index], "critics", critic_weights, learner, action_size)
            _split_optimizer(optimizers[index + 1], "actor", actor_weights, learner, action_size)
            index += 2


def _is_sac_pair(critic: State, actor: State, critic_weights: Tensor, learner: LearnerConfig) -> bool:
    """The critics' optimizer had one parameter. The actor's followed it, with log α if that is tuned."""
    counts = [len(optimizer["param_groups"][0]["params"]) for optimizer in (critic, actor)]
    moment = critic["state"].get(0, {}).get("exp_avg", critic_weights)
    return counts == [1, 1 if learner.entropy is None else 2] and moment.shape == critic_weights.shape


def _split_optimizer(optimizer: State, network: str, weights: Tensor, learner: LearnerConfig, action_size: int) -> None:
    count = len(_split_network(network, weights, learner, action_size))
    group = optimizer["param_groups"][0]
    weight_decay = learner.actor_weight_decay if network == "actor" else 0.0
    optimizer["param_groups"] = [group | {"params": list(range(count)), "weight_decay": weight_decay}]
    if len(group["params"]) == 2:
        optimizer["param_groups"].append(group | {"params": [count]})
    old_state = optimizer["state"]
    if not old_state:
        return
    means = _split_network(network, old_state[0]["exp_avg"], learner, action_size).values()
    squares = _split_network(network, old_state[0]["exp_avg_sq"], learner, action_size).values()
    optimizer["state"] = {
        index: {"step": old_state[0]["step"].clone(), "exp_avg": mean, "exp_avg_sq": square}
        for index, (mean, square) in enumerate(zip(means, squares, strict=True))
    }
    if 1 in old_state:
        optimizer["state"][count] = old_state[1]


def _split_network(network: str, flat: Tensor, learner: LearnerConfig, action_size: int) -> dict[str, Tensor]:
    """Returns the parameters of `TanhGaussianActor` or `EnsembleCritic`, in their order."""
    is_actor = network == "actor"
    member_names = ["network"] if is_actor else ["networks.0", "networks.1"]
    member_count = len(member_names)
    sizes = [learner.width] * learner.depth + [2 * action_size if is_actor else 1]
    later_layers_size = sum(outputs * (inputs + 1) for inputs, outputs in pairwise(sizes))
    input_size = (len(flat) // member_count - later_layers_size) // learner.width - 1

    members: list[dict[str, Tensor]] = [{} for _ in member_names]
    for layer, (inputs, outputs) in enumerate(pairwise([input_size, *sizes])):
        row_count = member_count * outputs
        weight, bias, flat = flat.tensor_split([row_count * inputs, row_count * (inputs + 1)])
        follows_layer_norm = layer > 0 and learner.layer_norm and not is_actor
        position = 2 * layer + follows_layer_norm
        for member, name in enumerate(member_names):
            members[member][f"{name}.{position}.weight"] = weight.view(member_count, outputs, inputs)[member].clone()
            members[member][f"{name}.{position}.bias"] = bias.view(member_count, outputs)[member].clone()
    return {key: tensor for member_parameters in members for key, tensor in member_parameters.items()}
