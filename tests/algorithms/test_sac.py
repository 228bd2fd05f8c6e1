import copy
import dataclasses
import math

import pytest
import torch
from helpers import assert_nested_equal, make_config
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.nn.utils import parameters_to_vector
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss

from lsr_lightning.algorithms import SAC, AlgorithmContext, capture
from lsr_lightning.algorithms.optimization import apply_gradient_step, set_learning_rate
from lsr_lightning.data.transitions import TransitionBatch
from lsr_lightning.networks.actor_critic import TanhGaussianActor
from lsr_lightning.networks.precision import use_onednn_matmul

STATE_SIZE = 5
ACTION_SIZE = 3
BATCH_SIZE = 64
GAMMA = 0.9
LR = 3e-3
LOG_SQRT_2PI = 0.918939


def make_sac(sac_class=SAC, lr=LR, dtype=torch.float32, **overrides):
    """Every call with the same network sizes returns the same weights."""
    learner = dataclasses.replace(make_config("learner.actor_every=1 learner.critics=2").learner, **overrides)
    torch.manual_seed(1)
    return sac_class(AlgorithmContext(STATE_SIZE, ACTION_SIZE, lr, learner, dtype), sac_class.Options())


def make_batch(size=BATCH_SIZE):
    return TransitionBatch(
        state=torch.randn(size, STATE_SIZE),
        action=torch.rand(size, ACTION_SIZE) * 2 - 1,
        reward=torch.randn(size),
        discount=GAMMA * (torch.rand(size) > 0.3),
        next_state=torch.randn(size, STATE_SIZE),
    )


def run_updates(sac, batches):
    """Calls `update` as `Player` does, with noise from a fixed seed. Returns the last metrics."""
    generator = torch.Generator(sac.log_alpha.device).manual_seed(0)
    for batch in batches:
        metrics = sac.update(batch, generator)
        sac.update_count += 1
    return metrics


def get_weights(module):
    return parameters_to_vector(module.parameters()).detach()


def get_gradients(module):
    return parameters_to_vector(parameter.grad for parameter in module.parameters())


class GaussianHead(nn.Module):
    def forward(self, output):
        mean, log_std = output.chunk(2, -1)
        return mean, log_std.clamp(-20, 2).exp()


class ReferenceCritic(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, state, action):
        return self.network(torch.cat([state, action], -1))


def build_reference_mlp(network, layer_norm=False):
    """Takes only the linear layers from `network`, so that its activations and its LayerNorm are tested too."""
    layers = []
    for module in network:
        if isinstance(module, nn.Linear):
            layers += [copy.deepcopy(module), nn.ReLU()]
    if layer_norm:
        layers.insert(1, nn.LayerNorm(layers[0].out_features, elementwise_affine=False))
    return nn.Sequential(*layers[:-1])


def build_reference_loss(sac, noise, layer_norm):
    class FixedNoiseTanhNormal(TanhNormal):
        def rsample_and_log_prob(self, sample_shape=()):
            action = torch.tanh(self.loc + self.scale * noise)
            return action, self.log_prob(action)

    actor_network = nn.Sequential(build_reference_mlp(sac.actor.network), GaussianHead())
    actor = ProbabilisticActor(
        TensorDictModule(actor_network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=FixedNoiseTanhNormal,
        return_log_prob=True,
    )
    critics = [
        ValueOperator(ReferenceCritic(build_reference_mlp(network, layer_norm)), ["observation", "action"])
        for network in sac.critic.networks
    ]
    loss = SACLoss(actor, critics, loss_function="l2", alpha_init=0.1, target_entropy=-ACTION_SIZE)
    loss.make_value_estimator(gamma=GAMMA)
    return loss


def convert_to_tensordict(batch):
    terminated = (batch.discount == 0)[:, None]
    next_step = {
        "observation": batch.next_state,
        "reward": batch.reward[:, None],
        "terminated": terminated,
        "done": terminated,
    }
    return TensorDict({"observation": batch.state, "action": batch.action, "next": next_step}, [BATCH_SIZE])


@pytest.mark.filterwarnings("ignore:No target network updater")
@pytest.mark.parametrize(("layer_norm", "depth"), [(False, 2), (True, 2), (True, 1), (False, 3)])
def test_losses_and_gradients_match_torchrl(monkeypatch, layer_norm, depth):
    # With lr=0, the actor's loss sees the same critics as the reference, which takes no step.
    sac = make_sac(lr=0.0, layer_norm=layer_norm, depth=depth, temperature=0.1, entropy=-1)
    batch = make_batch()
    noise = torch.randn(BATCH_SIZE, ACTION_SIZE)
    reference = build_reference_loss(sac, noise, layer_norm)
    expected = reference(convert_to_tensordict(batch))
    (expected["loss_qvalue"] + expected["loss_actor"] + expected["loss_alpha"]).backward()

    monkeypatch.setattr(torch, "randn", lambda shape, **_: noise.expand(shape))
    with use_onednn_matmul(torch.float32):
        metrics = run_updates(sac, [batch])

    tolerance = {"rtol": 1e-3, "atol": 1e-5}
    torch.testing.assert_close(metrics["critic_loss"], expected["loss_qvalue"], **tolerance)
    torch.testing.assert_close(metrics["actor_loss"], expected["loss_actor"], **tolerance)
    torch.testing.assert_close(metrics["entropy"], expected["entropy"], **tolerance)
    torch.testing.assert_close(sac.log_alpha.grad, reference.log_alpha.grad, **tolerance)
    actor_gradients = [parameter.grad for parameter in reference.actor_network_params.values(True, True)]
    torch.testing.assert_close(get_gradients(sac.actor), parameters_to_vector(actor_gradients), **tolerance)
    for index, network in enumerate(sac.critic.networks):
        gradients = [parameter.grad[index] for parameter in reference.qvalue_network_params.values(True, True)]
        torch.testing.assert_close(get_gradients(network), parameters_to_vector(gradients), **tolerance)


def test_bf16_gradients_align_with_fp32():
    batch = make_batch(256)
    fp32_sac = make_sac(lr=0.0)
    bf16_sac = make_sac(lr=0.0, dtype=torch.bfloat16)
    run_updates(fp32_sac, [batch])
    run_updates(bf16_sac, [batch])
    for name in ("actor", "critic"):
        exact = get_gradients(fp32_sac.get_submodule(name))
        rounded = get_gradients(bf16_sac.get_submodule(name))
        assert not torch.equal(exact, rounded)
        assert torch.cosine_similarity(exact, rounded, 0) > 0.99


@torch.no_grad()
def test_td_target_matches_hand_computation():
    sac = make_sac(temperature=0.5)
    for parameter in [*sac.actor.parameters(), *sac.target_critic.parameters()]:
        parameter.zero_()
    sac.target_critic.networks[0][-1].bias.fill_(7)
    sac.target_critic.networks[1][-1].bias.fill_(4)
    batch = make_batch(2)._replace(reward=torch.tensor([1.0, 1.0]), discount=torch.tensor([0.81, 0.0]))
    # The actor is a unit Gaussian. At its mean, each action dimension has log π = -log √2π.
    expected = [1 + 0.81 * (4 + 0.5 * ACTION_SIZE * LOG_SQRT_2PI), 1]
    assert sac.compute_td_target(batch, torch.zeros(2, ACTION_SIZE)).tolist() == pytest.approx(expected)


def test_action_gap_adds_only_negative_advantages():
    plain, gapped = make_sac(), make_sac(action_gap=0.5)
    batch = make_batch()
    noise = torch.randn(BATCH_SIZE, ACTION_SIZE)
    actions = (batch.action, plain.actor(batch.state))
    q, value = (plain.target_critic(batch.state, action).amin(0).detach() for action in actions)
    assert (q < value).any()
    assert (q > value).any()
    difference = gapped.compute_td_target(batch, noise) - plain.compute_td_target(batch, noise)
    torch.testing.assert_close(difference, torch.where(q < value, 0.5 * (q - value), 0))


def test_log_prob_is_finite_where_tanh_saturates():
    mean_and_log_std = torch.tensor([[60.0, 0], [-60, 0]])
    _, log_prob = TanhGaussianActor(nn.Identity()).sample(mean_and_log_std, torch.zeros(2, 1))
    # log π = -log √2π - log(1 - tanh²u), and for large |u|, 1 - tanh²u = 4 exp(-2|u|).
    assert log_prob.tolist() == pytest.approx([120 - math.log(4) - LOG_SQRT_2PI] * 2)


def test_actor_and_target_critic_update_at_actor_every():
    sac = make_sac(actor_every=2, tau=0.25)
    initial_target = get_weights(sac.target_critic)
    initial_actor = get_weights(sac.actor)
    run_updates(sac, [make_batch()])
    assert torch.equal(get_weights(sac.target_critic), initial_target)
    assert torch.equal(get_weights(sac.actor), initial_actor)
    run_updates(sac, [make_batch()])
    torch.testing.assert_close(get_weights(sac.target_critic), 0.75 * initial_target + 0.25 * get_weights(sac.critic))
    assert not torch.equal(get_weights(sac.actor), initial_actor)


def test_actor_step_leaves_critic_unchanged():
    batch = make_batch()
    with_actor_step = make_sac(actor_every=1)
    without_actor_step = make_sac(actor_every=2)
    run_updates(with_actor_step, [batch])
    run_updates(without_actor_step, [batch])
    assert not torch.equal(get_weights(with_actor_step.actor), get_weights(without_actor_step.actor))
    assert torch.equal(get_weights(with_actor_step.critic), get_weights(without_actor_step.critic))
    assert torch.equal(get_gradients(with_actor_step.critic), get_gradients(without_actor_step.critic))


def test_actor_weight_decay_excludes_critic_and_log_alpha():
    batch = make_batch()
    with_decay = make_sac(actor_weight_decay=1e9, temperature=0.1, entropy=-1)
    without_decay = make_sac(actor_weight_decay=0, temperature=0.1, entropy=-1)
    initial_actor = get_weights(with_decay.actor)
    run_updates(with_decay, [batch])
    run_updates(without_decay, [batch])
    # Adam's first step is -lr · sign(gradient), and the penalty dominates the gradient.
    torch.testing.assert_close(get_weights(with_decay.actor), initial_actor - LR * initial_actor.sign())
    assert torch.equal(get_weights(with_decay.critic), get_weights(without_decay.critic))
    # The entropy is above its target, so log α falls. Decay would raise it toward 0.
    assert with_decay.log_alpha.item() == pytest.approx(math.log(0.1) - LR)


def test_target_entropy_anneals_quadratically():
    sac = make_sac(entropy=0, final_entropy=-2)
    sac.set_progress(0.5)
    loss = sac.compute_temperature_loss(entropy=torch.tensor(1.0))
    assert float(loss.detach()) == pytest.approx(math.log(0.1) * (1 + 2 * 0.25 * ACTION_SIZE))


def test_null_entropy_fixes_temperature():
    sac = make_sac(temperature=0.1, entropy=None)
    assert run_updates(sac, make_batch(4 * BATCH_SIZE).split(BATCH_SIZE))["alpha"] == pytest.approx(0.1)


def test_state_dict_restores_policy_and_update_count():
    trained = make_sac(dtype=torch.bfloat16)
    restored = make_sac(dtype=torch.bfloat16)
    state = torch.randn(4, STATE_SIZE)
    run_updates(trained, make_batch(3 * BATCH_SIZE).split(BATCH_SIZE))
    assert not torch.equal(restored.actor(state), trained.actor(state))
    restored.load_state_dict(trained.state_dict())
    assert torch.equal(restored.actor(state), trained.actor(state))
    assert restored.update_count == 3
    assert_nested_equal(restored.state_dict(), trained.state_dict())


class MultiHeadCritic(nn.Module):
    """Three values from one trunk, with separate inputs for the state and the action."""

    def __init__(self, state_size, action_size):
        super().__init__()
        self.state_layer = nn.Linear(state_size, 32)
        self.action_layer = nn.Linear(action_size, 32)
        self.heads = nn.Linear(32, 3)

    def forward(self, state, action):
        return self.heads((self.state_layer(state) + self.action_layer(action)).square()).T


class CustomNetworkSAC(SAC):
    @classmethod
    def build_actor(cls, context, options):
        network = nn.Sequential(nn.Linear(context.state_size, 32), nn.GLU(), nn.Linear(16, 2 * context.action_size))
        return TanhGaussianActor(network)

    @classmethod
    def build_critic(cls, context, options):
        return MultiHeadCritic(context.state_size, context.action_size)


def test_sac_learns_bandit_with_custom_networks():
    """The optimal action is a quarter of the state's first three values."""
    sac = make_sac(CustomNetworkSAC, lr=0.01, temperature=0.01, entropy=None)
    data = make_batch(300 * BATCH_SIZE)
    optimal_action = data.state[:, :ACTION_SIZE] / 4
    reward = -(data.action - optimal_action).square().sum(1)
    data = data._replace(reward=reward, discount=torch.zeros_like(reward))
    assert (sac.actor(data.state) - optimal_action).abs().mean() > 0.2
    metrics = run_updates(sac, data.split(BATCH_SIZE))
    assert metrics["q"].shape == (3, BATCH_SIZE)
    assert (sac.actor(data.state) - optimal_action).abs().mean() < 0.05


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("actor_every", [1, 2])
def test_cuda_graph_update_matches_eager_update(actor_every):
    device = torch.device("cuda", torch.cuda.current_device())
    eager = make_sac(actor_every=actor_every).to(device)
    graphed = make_sac(actor_every=actor_every).to(device)
    graphed.setup(device)
    # Enough updates that both graphs are captured, and replayed, before the learning rate changes.
    batches = TransitionBatch(*(column.to(device) for column in make_batch(14 * BATCH_SIZE))).split(BATCH_SIZE)
    for lr in (LR, LR / 10):
        metrics = []
        for sac in (eager, graphed):
            for optimizer in sac.get_optimizers():
                for group in optimizer.param_groups:
                    set_learning_rate(group, lr)
            metrics.append(run_updates(sac, batches))
        torch.testing.assert_close(*metrics, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), atol=1e-4, rtol=0)

    # A replayed graph runs no Python, so a forward hook is called only by the eager update.
    called_modules = []
    for sac in (eager, graphed):
        sac.critic.register_forward_hook(lambda module, *_: called_modules.append(module))
        run_updates(sac, batches[:2])
    assert set(called_modules) == {eager.critic}


@pytest.mark.parametrize(
    "overrides", [{}, {"critics": 1, "actor_every": 2, "entropy": None}, {"dtype": torch.bfloat16, "layer_norm": False}]
)
def test_cpu_graph_update_equals_eager_update(monkeypatch, overrides):
    batches = make_batch(8 * BATCH_SIZE).split(BATCH_SIZE)
    results = []
    for warmup_calls in (100, 1):
        monkeypatch.setattr(capture, "CPU_WARMUP_CALLS", warmup_calls)
        sac = make_sac(**overrides)
        run_updates(sac, batches)
        for optimizer in sac.get_optimizers():
            set_learning_rate(optimizer.param_groups[0], LR / 10)
        calls = []
        sac.critic.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        metrics = run_updates(sac, batches)
        assert bool(calls) == (warmup_calls == 100)  # a replayed graph runs no Python
        results.append([metrics, sac.state_dict(), [optimizer.state_dict() for optimizer in sac.get_optimizers()]])
    assert_nested_equal(*results)


def test_subclass_is_not_captured(monkeypatch):
    class AnnealedSAC(SAC):
        def compute_td_target(self, batch, noise):
            return torch.full_like(batch.reward, self.update_count)

    monkeypatch.setattr(capture, "CPU_WARMUP_CALLS", 1)
    metrics = run_updates(make_sac(AnnealedSAC, lr=0.0), make_batch(5 * BATCH_SIZE).split(BATCH_SIZE))
    torch.testing.assert_close(metrics["critic_loss"], (metrics["q"] - 4).square().mean(1).sum())


def test_critics_and_actor_width_set_network_sizes():
    sac = make_sac(critics=3, width=32, actor_width=8)
    assert [network[0].out_features for network in sac.critic.networks] == [32, 32, 32]
    assert sac.actor.network[0].out_features == 8
    assert make_sac(width=4, actor_width=8).actor.network[0].out_features == 4


def test_gradient_step_skips_frozen_parameters():
    trained = nn.Parameter(torch.tensor(1.0))
    frozen = nn.Parameter(torch.tensor(3.0), requires_grad=False)
    apply_gradient_step(torch.optim.SGD([trained, frozen], lr=0.1), trained * frozen)
    assert (trained.item(), frozen.item()) == pytest.approx((0.7, 3))
