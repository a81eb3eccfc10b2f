"""Each routing rule in PyTorch, written for speed, in the two forms that suit it best.

Eager mode is quickest with batched matrix products, and `torch.compile` with plain sums, which it
fuses. Every array keeps four axes, of which those that it lacks have the size 1.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from capsjax.ops.em import VARIANCE_FLOOR
from capsjax.ops.votes import LEAST_MASS


class Sums:
    """Holds the votes as (batch, children, parents, dim)."""

    children, parents = 1, 2

    def __init__(self, votes: Tensor, softmax: Callable[[Tensor], Tensor] | None = None) -> None:
        """`softmax` takes the place of the one over the parents, as overlapping windows need."""
        self.votes, self.own_softmax = self.arranged(votes).contiguous(), softmax

    def arranged(self, x: Tensor) -> Tensor:
        """Goes from the order (batch, children, parents, dim) to this form's, or back."""
        return x

    def total(self, weights: Tensor, terms: Tensor) -> Tensor:
        return (weights * terms).sum(1, keepdim=True)

    def agreement(self, terms: Tensor, poses: Tensor) -> Tensor:
        return (terms * poses).sum(-1, keepdim=True)

    def softmax(self, logits: Tensor) -> Tensor:
        if self.own_softmax is None:
            return logits[..., 0].softmax(self.parents)[..., None]
        return self.arranged(self.own_softmax(self.arranged(logits)[..., 0])[..., None])

    def equal_couplings(self) -> Tensor:
        return self.softmax(torch.zeros_like(self.votes[..., :1]))

    def equal_total(self) -> Tensor:
        if self.own_softmax is None:
            return self.votes.sum(self.children, keepdim=True) / self.votes.shape[self.parents]
        return self.total(self.equal_couplings(), self.votes)

    def moments(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives each parent's mass and mean, and each vote's share of its parent."""
        mass = weights.sum(self.children, keepdim=True)
        share = weights / mass.clamp(LEAST_MASS)
        return mass, self.total(share, self.votes), share

    def result(self, x: Tensor) -> Tensor:
        return x.squeeze(self.children)


class Products(Sums):
    """Holds the votes as (batch, parents, children, dim)."""

    children, parents = 2, 1

    def arranged(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)

    def total(self, weights: Tensor, terms: Tensor) -> Tensor:
        return weights[..., 0].contiguous()[:, :, None] @ terms

    def agreement(self, terms: Tensor, poses: Tensor) -> Tensor:
        return (poses @ terms.mT).mT


def squash(s: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
    return s * (length / (1 + length * length))


def routing(u: Sums) -> Tensor:
    v = total = squash(u.equal_total())
    for _ in range(2):
        v = squash(u.total(u.softmax(u.agreement(u.votes, total)), u.votes))
        total = total + v
    return u.result(v)


def coupling_coefficients(u: Sums) -> Tensor:
    v = squash(u.equal_total())
    second = u.softmax(u.agreement(u.votes, v))
    third = u.softmax(u.agreement(u.votes, v + squash(u.total(second, u.votes))))
    first = torch.full_like(second, 1 / u.votes.shape[u.parents])
    return torch.stack([u.arranged(c)[..., 0] for c in (first, second, third)], 1)


def em_routing(u: Sums, activations: Tensor, beta_u: Any, beta_a: Any, scale: float = 1) -> Any:
    """The E step uses the M step's squared differences again."""
    present, r = u.arranged(activations[..., None, None]), u.equal_couplings()
    beta_u, beta_a = (u.arranged(x.view(1, 1, -1, 1)) for x in (beta_u, beta_a))
    for iteration in range(3):
        mass, mean, share = u.moments(r * present)
        squares = (u.votes - mean).square()
        variance = u.total(share, squares) + VARIANCE_FLOOR
        spread = 0.5 * variance.log().sum(-1, keepdim=True)
        cost = scale * mass * (mean.shape[-1] * beta_u + spread)
        logit = 0.01 * (1 - 0.95 ** (iteration + 1)) * (beta_a - cost)
        if iteration < 2:
            distance = u.agreement(squares, variance.reciprocal())
            r = u.softmax(F.logsigmoid(logit) - spread - 0.5 * distance)
    return u.result(mean), u.result(logit)[..., 0].sigmoid()


def variational_routing(u: Sums, activations: Tensor) -> tuple[Tensor, Tensor]:
    present, r = u.arranged(activations[..., None, None]), u.equal_couplings()
    dim = u.votes.shape[-1]
    for iteration in range(3):
        mass, mean, share = u.moments(r * present)
        weight = 1 + mass
        variance = u.total(share, (u.votes - mean).square())
        scatter = 1 + mass * variance + mass / weight * mean.square()
        mean = mean * (mass / weight)
        log_share = weight.digamma() - weight.sum(u.parents, keepdim=True).digamma()
        terms = ((weight + dim - torch.arange(dim)) / 2).digamma() + (2 / scatter).log()
        log_precision = terms.sum(-1, keepdim=True)
        if iteration < 2:
            distance = u.agreement((u.votes - mean).square(), (weight + dim) / scatter)
            r = u.softmax(log_share + 0.5 * (log_precision - dim / weight) - 0.5 * distance)
    entropy = 0.5 * (dim * math.log(2 * math.pi * math.e) - log_precision)
    return u.result(mean), u.result(-log_share.exp() * entropy)[..., 0].sigmoid()


def attention_routing(u: Sums) -> Tensor:
    total = u.votes.sum(u.children, keepdim=True) / u.votes.shape[-1] ** 0.5
    s = u.total(u.softmax(u.agreement(u.votes, total)), u.votes)
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True).clamp(1e-10)
    return u.result(s * (-torch.expm1(-length) / length))


def inverted_attention_routing(u: Sums) -> Tensor:
    dim = u.votes.shape[-1]
    poses = F.layer_norm(u.equal_total(), (dim,))
    couplings = u.softmax(u.agreement(u.votes, poses / dim**0.5))
    return u.result(F.layer_norm(u.total(couplings, u.votes), (dim,)))


def self_routing(u: Sums, activations: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    weights = u.softmax(u.arranged(gates[..., None])) * u.arranged(activations[..., None, None])
    mass = weights.sum(u.children, keepdim=True)
    poses = u.total(weights, u.votes) / mass.clamp(LEAST_MASS)
    return u.result(poses), u.result(mass)[..., 0] / activations.sum(-1, keepdim=True)
