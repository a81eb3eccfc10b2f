"""A user's network whose rule draws random numbers even outside training."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import TINY, Slots, digits, relative_error, saved_state, succeeded

import capsjax
from capsjax import analysis
from capsjax.layers import DenseCapsules, PrimaryCapsules

X, Y = digits((0, 1, 2), 401)
SPLITS = {"train": (X[:300], Y[:300]), "validation": (X[300:], Y[300:])}


class InkedPatches(nn.Module):
    """Its children are a set, from which blank patches are masked."""

    num_classes: int

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        poses = PrimaryCapsules(1, 8, 14, 7)(images).flatten().poses
        poses += self.param("places", nn.initializers.normal(0.3), poses.shape[1:])
        inked = nn.avg_pool(images, (14, 14), (7, 7)).reshape(poses.shape[:2]) > 0.05
        layer = DenseCapsules(self.num_classes, 8, share_weights=True, routing=Slots())
        parents = layer(poses, mask=inked)
        return capsjax.Output(parents.activations, parents.poses)


def trained(workdir, **keys):
    capsjax.register_model("inked_patches", InkedPatches)
    keys |= {"model.name": "inked_patches", "data.test_fraction": 0.0}
    return capsjax.train(TINY, workdir, SPLITS, overrides=keys)


def test_it_learns_and_every_way_of_scoring_agrees(cli, tmp_path):
    run, (images, labels) = trained(tmp_path / "run"), SPLITS["validation"]
    assert run.summary["validation_accuracy"] == pytest.approx(
        (run.predict(images) == labels).mean()
    )
    assert run.summary["validation_accuracy"] > 0.8
    scores = run.scores(images)
    np.testing.assert_allclose(run.scores(images[::-1])[::-1], scores, atol=1e-6)
    np.testing.assert_allclose(run.scores(images[7:8]), scores[7:8], atol=1e-5)

    succeeded(cli("export", run.path, tmp_path / "m.stablehlo"))
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    np.testing.assert_allclose(exported.call(run.preprocess(images[:5])), scores[:5], atol=1e-5)

    steps = analysis.routing_steps(run, images[7])
    np.testing.assert_allclose(steps.scores[-1], scores[7], atol=1e-5)
    apply = jax.jit(run.model.apply)
    drawn = [apply(run.variables, run.preprocess(images), rngs=jax.random.key(n)) for n in (0, 1)]
    assert relative_error(*drawn) > 1e-4  # so the agreement above is not for want of noise

    assert relative_error(saved_state(trained(tmp_path / "again").path), saved_state(run.path)) == 0
