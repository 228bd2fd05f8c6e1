import numpy as np
import pytest
import torch

from lsr_lightning.utils.normalization import RunningMeanStd


def make_batches():
    """Returns batches of three columns, which differ in shape, mean and scale."""
    rng = np.random.default_rng(0)
    return [
        rng.normal(5, 3, (7, 3)),
        rng.normal(-20, 0.1, (1, 3)),
        rng.normal([0, 100, -1], [1, 10, 0.01], (4, 5, 3)),
    ]


def fit_normalizer(batches, **options):
    normalizer = RunningMeanStd(np.shape(batches[0])[-1], **options)
    for batch in batches:
        normalizer.update(torch.tensor(batch))
    return normalizer


def test_cumulative_statistics_match_numpy():
    normalizer = RunningMeanStd(3)
    rows = np.zeros((0, 3))
    for batch in make_batches():
        normalizer.update(torch.tensor(batch))
        rows = np.concatenate([rows, batch.reshape(-1, 3)])
        assert normalizer.count == len(rows)
        np.testing.assert_allclose(normalizer.mean, rows.mean(0), rtol=1e-12)
        np.testing.assert_allclose(normalizer.variance, rows.var(0), rtol=1e-12)
    expected = (rows - rows.mean(0)) / rows.std(0)
    np.testing.assert_allclose(normalizer(torch.tensor(rows).float()), expected, atol=1e-5)


def test_moving_statistics_match_numpy():
    normalizer = RunningMeanStd(3)
    batches = make_batches()
    for batch, rate in zip(batches, [0.01, 0.5, 0.2], strict=True):
        normalizer.update(torch.tensor(batch), rate)
    # The first batch replaces the initial statistics, whatever its rate.
    weights = np.array([0.5 * 0.8, 0.5 * 0.8, 0.2])
    mean = weights @ [batch.reshape(-1, 3).mean(0) for batch in batches]
    variance = weights @ [batch.reshape(-1, 3).var(0) for batch in batches]
    np.testing.assert_allclose(normalizer.mean, mean, rtol=1e-12)
    np.testing.assert_allclose(normalizer.variance, variance, rtol=1e-12)
    np.testing.assert_allclose(normalizer(torch.ones(3)), (1 - mean) / np.sqrt(variance), rtol=1e-5)


def test_variance_is_accurate_at_large_offset():
    batches = np.random.default_rng(0).normal(1e5, 1, (10, 100, 1)).astype(np.float32)
    assert fit_normalizer(batches).variance.item() == pytest.approx(batches.var(dtype=np.float64), rel=1e-5)


@pytest.mark.parametrize("rate", [None, 0.5])
def test_empty_batch_leaves_identity_transform(rate):
    normalizer = RunningMeanStd(2)
    normalizer.update(torch.zeros(0, 2), rate)
    assert normalizer.count == 0
    assert normalizer(torch.tensor([3.0, -4])).tolist() == [3, -4]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_z_score_is_independent_of_unit(unit):
    normalizer = fit_normalizer([[[1.0 * unit], [5.0 * unit]]])
    assert normalizer(torch.tensor([7.0 * unit])).item() == pytest.approx(2)


def test_constant_column_has_zero_z_score():
    normalizer = fit_normalizer([[[0.1, 0.0, 1.0], [0.1, 0.0, 3.0]]] * 3)
    assert normalizer(torch.tensor([9.0, 9, 9])).tolist() == pytest.approx([0, 0, 7])


def test_min_std_is_added_in_quadrature():
    normalizer = fit_normalizer([[[-3.0, 1.0], [3.0, 1.0]]], min_std=4)
    assert normalizer(torch.tensor([10.0, 9])).tolist() == pytest.approx([10 / 5, 8 / 4])


def test_z_score_is_clipped():
    normalizer = fit_normalizer([[[-1.0], [1.0]]], clip=5)
    assert normalizer(torch.tensor([[-9.0], [2], [9]])).tolist() == [[-5], [2], [5]]


def test_state_dict_restores_z_scores_and_count():
    *earlier_batches, last_batch = make_batches()
    original = fit_normalizer(earlier_batches)
    restored = RunningMeanStd(3)
    restored.load_state_dict(original.state_dict())
    x = torch.randn(4, 3)
    assert torch.equal(restored(x), original(x))
    original.update(torch.tensor(last_batch))
    restored.update(torch.tensor(last_batch))
    assert torch.equal(restored(x), original(x))
