"""A logit that is high only near the goal examples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from torch import Tensor, nn

from lsr_lightning.tasks.contract import Array

_MAX_CLUSTERS = 8
_MAX_CURVE_SEGMENTS = 32
_MIN_SEPARATION_RATIO = 3.0  # of the distance to the sum of the radii; it is 1.7 for the halves of a uniform cluster


class PrototypeClassifier(nn.Module):
    """f(s) = b - min_k ‖(s - μ_k) A‖, with one prototype μ_k for each cluster of `examples` [N, size].

    An MLP has high logits in rarely visited states, which the policy then exploits.
    """

    def __init__(self, examples: Tensor, normalize: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.normalize = normalize  # has been applied to the inputs of `forward`
        self.centers = nn.Buffer(compute_cluster_centers(examples))
        self.A = nn.Parameter(2 * torch.eye(examples.shape[1]))
        self.b = nn.Parameter(torch.tensor(2.0))
        self.register_load_state_dict_pre_hook(_resize_centers)

    def forward(self, state: Tensor) -> Tensor:
        offsets = (state @ self.A)[..., None, :] - self.normalize(self.centers) @ self.A
        return self.b - (offsets.square().sum(-1).amin(-1, keepdim=True) + 1e-6).sqrt()


def compute_cluster_centers(examples: Tensor) -> Tensor:
    """Returns the means of the largest set of well-separated clusters. A curve or a ring is split into arcs."""
    points = examples[:: len(examples) // 2000 + 1].double().numpy()
    clusters = [points]
    for count in range(_MAX_CLUSTERS, 1, -1):
        candidates = _split_points(points, count)
        means = np.array([cluster.mean(0) for cluster in candidates])
        radii = np.array([[np.sqrt(cluster.var(0).sum())] for cluster in candidates])
        if (pdist(means) > _MIN_SEPARATION_RATIO * pdist(radii, lambda a, b: a[0] + b[0])).all():
            clusters = candidates
            break
    parts = []
    for cluster in clusters:
        parts += _split_points(cluster, _MAX_CURVE_SEGMENTS) if _is_hollow(cluster) else [cluster]
    if len(parts) == 1:
        return examples.mean(0, keepdim=True)
    return torch.from_numpy(np.array([part.mean(0) for part in parts])).float()


def _split_points(points: Array, count: int) -> list[Array]:
    labels = fcluster(ward(points), count, "maxclust") if len(points) > 1 else np.ones(1)
    return [points[labels == label] for label in np.unique(labels)]


def _is_hollow(points: Array) -> bool:
    """Whether the mean of `points` is much further from them than they are from their neighbors."""
    tree = KDTree(np.unique(points, axis=0))
    spacing = np.median(tree.query(tree.data, k=[4])[0])
    return bool(tree.query(points.mean(0))[0] > 2 * spacing)


def _resize_centers(module: PrototypeClassifier, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A checkpoint keeps the number of prototypes that it was trained with."""
    if (key := f"{prefix}centers") in state:
        module.centers.resize_(state[key].shape)
