"""Refits a model's last layer on balanced pictures (Kirichenko et al., arXiv:2204.02937)."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from cof_mlflow.repairing.trainer import Batch, Floats, Head, Link

_RIDGE = 0.01  # On standardised features.
_PAIR_PENALTY = 0.5  # On the difference in logits between an image's two pictures, which differ only in the cues.
_MAX_ITERATIONS = 300


def refit(examples: Batch, link: Link, *, has_bias: bool) -> Head:
    """The inputs are the layer's features, and each image's two pictures follow each other."""
    features, targets, weights, pair_weights = examples
    mean, spread = features.mean(0) * has_bias, features.std(0)
    spread = np.maximum(spread, 0.1 * spread.mean() + 1e-12)  # A feature that hardly varies here may do so elsewhere.
    features = np.column_stack([(features - mean) / spread, np.full(len(features), has_bias)]).astype(np.float32)
    shares, shape = (weights / weights.sum())[:, None], (features.shape[1], targets.shape[1])
    pair_shares = (pair_weights / weights.sum())[:, None]

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        matrix = flat.reshape(shape)
        logits = features @ matrix.astype(np.float32)
        normaliser = np.logaddexp(0, logits) if link.is_sigmoid else logsumexp(logits, axis=1, keepdims=True) * targets
        from_pair = logits - logits.reshape(-1, 2, shape[1]).mean(1).repeat(2, axis=0)
        loss = (shares * (normaliser - targets * logits) + pair_shares * _PAIR_PENALTY * from_pair**2).sum(dtype=float)
        slopes = shares * (link.of_logits(logits) - targets) + pair_shares * 2 * _PAIR_PENALTY * from_pair
        gradient = features.T @ slopes + _RIDGE * matrix
        return loss + _RIDGE / 2 * (matrix**2).sum(), gradient.ravel()

    start, options = np.zeros(np.prod(shape)), {"maxiter": _MAX_ITERATIONS}
    matrix = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x.reshape(shape)
    weight = (matrix[:-1] / spread[:, None]).astype(np.float32)
    return Head(weight, (matrix[-1] - mean @ weight).astype(np.float32) if has_bias else None)
