"""Adversarial attacks: small changes to an image that are chosen to make a classifier wrong.

An attack may move each value by at most ε. FGSM (Goodfellow, Shlens and Szegedy 2015) takes one
step along the sign of the gradient, and PGD (Madry and others 2018) takes many. The adaptive attack
is PGD that also keeps the image's novelty low, after Qin and others (2020).
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsjax.analysis.drawing import by_name, colour, name_runs, panels, styled
from capsjax.analysis.probe import batch_size, labelled, require_one_class
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.models.applying import infer
from capsjax.models.base import Network
from capsjax.ops.kernels.fast_or_plain import for_platform
from capsjax.ops.losses import reconstruction_loss
from capsjax.runs.batches import concatenated, in_batches
from capsjax.runs.novelty import Calibration, signs_of
from capsjax.runs.run import Run

ATTACKS = {"fgsm": "FGSM", "pgd": "PGD", "adaptive": "adaptive PGD"}
STEPS = 40  # as Madry and others take on MNIST
FIRST_STEP, LAST_STEP = 0.25, 0.025  # of ε: long enough to cross its range, then to settle
# Each step of the adaptive attack changes the reconstruction's weight by this factor: up while the
# image is confidently wrong, and else down. Over a few steps, it finds the balance.
REWEIGHTING = 1.6


class Robustness(NamedTuple):
    """Each dictionary has the keys "fgsm", "pgd" and "adaptive", and a share for each ε.

    Attributes:
      accuracy: under the attack.
      caught: of the successful attacks, those that `Run.novelty` rejects. An attack succeeds if it
        turns a right prediction into a wrong one. The share is NaN if none does.
      unnoticed: of all the images, those on which the attack succeeds and is not caught.
      false_alarms: the share of the unchanged images that it rejects.

    If the run has too few validation images to reject any, the last three are NaN.
    """

    epsilons: np.ndarray
    accuracy: dict[str, np.ndarray]
    caught: dict[str, np.ndarray]
    unnoticed: dict[str, np.ndarray]
    false_alarms: float
    images: int


class Verdict(NamedTuple):
    wrong: np.ndarray
    rejected: np.ndarray


def robustness(
    run: Run,
    images: Any,
    labels: Any,
    epsilons: Sequence[float],
    *,
    reject: float = 0.05,
    steps: int = STEPS,
) -> Robustness:
    """Attacks the images at each ε, which is in the units of `run.preprocess`: 1 is black to white.

    `labels` are indices into `run.class_names`. `reject` is the rate of false alarms at which
    attacks are caught, and `steps` is the number that PGD takes.
    """
    require_one_class(run)
    _, pixels, labels, _ = labelled(run, images, labels)
    clean, sizes = run.record.preprocessing.scaled(pixels), np.array(epsilons, float, ndmin=1)
    if sizes.ndim > 1 or not sizes.size or not (np.isfinite(sizes) & (sizes >= 0)).all():
        raise CapsjaxError(f"`epsilons` is {epsilons}. Give a list of sizes, such as [0.1, 0.2].")
    if steps < 1 or not 0 < reject < 1:
        raise CapsjaxError("`steps` must be 1 or more, and `reject` must lie between 0 and 1.")
    attacker = Attacker.of(run, reject, steps)

    def attack(rows: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.array(attacker.attack(clean[rows], labels[rows], (0, *sizes))), -1, 0)

    verdicts = concatenated(in_batches(attack, np.arange(len(clean)), batch_size(run)))
    wrong, rejected = verdicts.transpose(3, 1, 2, 0)  # each (1 + epsilons, attacks, images)
    succeeded, unknown = wrong[1:] & ~wrong[0], 0 if attacker.calibration else np.nan
    with np.errstate(invalid="ignore"):
        caught = (succeeded & rejected[1:]).sum(-1) / succeeded.sum(-1) + unknown
    shares = 1 - wrong[1:].mean(-1), caught, (succeeded & ~rejected[1:]).mean(-1) + unknown
    accuracy, caught, unnoticed = (dict(zip(ATTACKS, x.T, strict=True)) for x in shares)
    false_alarms = float(rejected[0].mean() + unknown)
    return Robustness(sizes, accuracy, caught, unnoticed, false_alarms, len(clean))


@dataclasses.dataclass(frozen=True)
class Attacker:
    """`usual` has the 90th percentile of each sign of novelty, over the validation images."""

    run: Run
    model: nn.Module
    calibration: Calibration | None
    usual: np.ndarray
    reject: float
    steps: int

    @classmethod
    def of(cls, run: Run, reject: float, steps: int) -> "Attacker":
        model, rule = run.model, getattr(run.model, "routing", None)
        if isinstance(model, Network) and getattr(rule, "stop_gradient", False):
            model = model.clone(routing=rule.clone(stop_gradient=False))  # type: ignore[union-attr]
        try:
            calibration = run.calibration()
        except NotApplicable:
            calibration = None
        if calibration is None or len(calibration.signs) * reject < 1:
            return cls(run, model, None, np.ones(2), reject, steps)
        usual = np.quantile(calibration.signs, 0.9, 0).clip(1e-6)
        return cls(run, model, calibration, usual, reject, steps)

    def attack(
        self, clean: np.ndarray, labels: np.ndarray, epsilons: Sequence[float]
    ) -> list[list[Verdict]]:
        """Gives the outcome of each of `ATTACKS` on one batch, at each ε."""
        gradient, verdict, _ = self._look(clean, labels)
        return [self._within(x, clean, labels, gradient, verdict) for x in epsilons]

    def _within(
        self,
        epsilon: float,
        clean: np.ndarray,
        labels: np.ndarray,
        gradient: np.ndarray,
        verdict: Verdict,
    ) -> list[Verdict]:
        """`gradient` and `verdict` are those of the `clean` images."""
        if not epsilon:
            return [verdict] * len(ATTACKS)
        low, high = clean - np.float32(epsilon), clean + np.float32(epsilon)
        if not self.run.record.preprocessing.keeps_floats:
            low, high = low.clip(0, 1), high.clip(0, 1)
        one_step = (clean + np.float32(epsilon) * np.sign(gradient)).clip(low, high)
        fgsm = _last_wrong(verdict, self._look(one_step, labels)[1])

        # PGD knows nothing of novelty, so it keeps its last wrong image. The adaptive attack also
        # counts any wrong image that went unnoticed, from its own steps or from the others'.
        x = np.random.default_rng(0).uniform(low, high).astype(np.float32)
        pgd, lengths = fgsm, epsilon * np.geomspace(FIRST_STEP, LAST_STEP, self.steps + 1)
        for length in lengths.astype(np.float32):
            gradient, verdict, _ = self._look(x, labels)
            pgd, x = _last_wrong(pgd, verdict), (x + length * np.sign(gradient)).clip(low, high)
        adaptive, weights = _least_noticed(fgsm, pgd), np.ones(len(x), np.float32)
        if len(self.usual) < 2 or not self.calibration:  # so there is no reconstruction to mind
            return [fgsm, pgd, adaptive]
        for length in lengths.astype(np.float32):
            gradient, verdict, signs = self._look(x, labels, weights / np.float32(self.usual[1]))
            confident = verdict.wrong & (signs[:, 0] <= self.usual[0])
            weights = (weights * np.where(confident, REWEIGHTING, 1 / REWEIGHTING)).astype("f")
            adaptive = _least_noticed(adaptive, verdict)
            x = (x + length * np.sign(gradient)).clip(low, high)
        return [fgsm, pgd, adaptive]

    def _look(
        self, images: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, Verdict, np.ndarray]:
        weights = np.zeros(len(images), np.float32) if weights is None else weights
        found = self.run.call(_gradient, self.model, self.run.variables, images, labels, weights)
        gradient, (scores, errors) = jax.device_get(found)
        signs, rejected = signs_of(scores, errors), np.zeros(len(images), bool)
        if self.calibration:
            rejected = self.calibration.rejects(self.calibration.novelty(signs), self.reject)
        return np.nan_to_num(gradient), Verdict(scores.argmax(-1) != labels, rejected), signs


def _last_wrong(old: Verdict, new: Verdict) -> Verdict:
    return Verdict(old.wrong | new.wrong, np.where(new.wrong, new.rejected, old.rejected))


def _least_noticed(old: Verdict, new: Verdict) -> Verdict:
    unnoticed = (old.wrong & ~old.rejected) | (new.wrong & ~new.rejected)
    wrong = old.wrong | new.wrong
    return Verdict(wrong, np.where(wrong, ~unnoticed, old.rejected))


@partial(jax.jit, static_argnums=0)
@for_platform
def _gradient(
    model: nn.Module, variables: Any, images: Array, labels: Array, weights: Array
) -> tuple[Array, tuple[Array, Array | None]]:
    """Gives the gradient of the attack's aim, the scores, and any reconstructions' errors.

    The aim is the lead of the best wrong class over the true one, in logits. Unlike a margin loss
    or a cross-entropy, that has a gradient however sure the network is.
    """

    def aim(images: Array) -> tuple[Array, tuple[Array, Array | None]]:
        output = infer(model, variables, images)
        logits, scores, errors = output.logits, output.scores, None
        if logits is None:
            logits = jnp.log(scores + 1e-12) - jnp.log(1 + 1e-6 - scores)
        is_true = jax.nn.one_hot(labels, scores.shape[-1], dtype=bool)
        lead = jax.nn.logsumexp(logits, -1, where=~is_true) - jnp.sum(logits, -1, where=is_true)
        if output.reconstructions is not None:
            errors = reconstruction_loss(output.reconstructions, images)
            lead -= weights * errors
        return lead.sum(), (scores, errors)

    return jax.grad(aim, has_aux=True)(images)


@styled
def plot_robustness(results: Any) -> Figure:
    """Takes the result of one run, or a mapping from names to those of several.

    It leaves out a panel that would be empty.
    """
    runs, styles = by_name(results), dict(zip(ATTACKS, ("s:", "o-", "^--"), strict=True))
    fields = [
        n for n in (1, 2, 3) if any(np.isfinite([*x[n].values()]).any() for x in runs.values())
    ]
    if len(fields) == 1:  # so nothing is caught, and the adaptive attack is PGD
        del styles["adaptive"]
    size = 1 + 3 * len(fields), 3.2
    figure, (row,) = panels(1, len(fields), size, sharex=True, sharey=True)
    titles = "Accuracy under attack", "Successful attacks that are caught", "Fooled, and not caught"
    for index, result in enumerate(runs.values()):
        for axes, shares in zip(row, (result[n] for n in fields), strict=True):
            for name, style in styles.items():
                label = ATTACKS[name] if index == 0 else None
                axes.plot(result.epsilons, shares[name], style, c=colour(index), ms=4, label=label)
    for axes, title in zip(row, (titles[n - 1] for n in fields), strict=True):
        axes.set(title=title, xlabel="ε, the largest change of a value", ylim=(-0.03, 1.03))
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    row[0].legend()
    name_runs(figure, runs)
    return figure
