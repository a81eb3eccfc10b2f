"""Checks each measurement against the same figure, reached another way."""

import copy

import jax
import matplotlib as mpl
import numpy as np
import pytest
from support import metrics, relative_error, summary

import capsjax
from capsjax import analysis
from capsjax.analysis.coupling import Couplings
from capsjax.analysis.routing_effect import Iterations
from capsjax.layers import RoutingRule


@pytest.fixture(scope="module")
def run(tiny_run):
    return capsjax.load(tiny_run)


@pytest.fixture(scope="module")
def data(run):
    return analysis.load_test_images(run)


@pytest.fixture(scope="module")
def inside(run, data):
    apply = jax.jit(run.model.apply, static_argnames="internals")
    return jax.device_get(apply(run.variables, run.preprocess(data.images), internals=True))


def with_rule(run, rule):
    """`rule` has no parameters of its own."""
    other = copy.copy(run)
    other.model = run.model.clone(routing=rule)
    return other


def test_curves_are_the_log_without_a_half_written_line(copied_run):
    lines = metrics(copied_run)
    with (copied_run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6')
    curves = analysis.training_curves(capsjax.load(copied_run))
    assert curves.loss.tolist() == [line["loss"] for line in lines]
    assert curves.images_seen[np.isfinite(curves.validation_loss)].tolist() == [320, 640, 960]


def test_confusions_and_mistakes(run, data, inside):
    counts = analysis.confusion_matrix(run, *data)
    assert counts.trace() / 101 == summary(run.path)["test_accuracy"]
    said, labels = inside.scores.argmax(-1), np.zeros(101, int)
    counts = analysis.confusion_matrix(run, data.images, labels)
    assert counts[0].tolist() == np.bincount(said).tolist()
    mistakes = analysis.confident_mistakes(run, data.images, labels, 5)
    assert mistakes.scores == pytest.approx(np.sort(inside.scores.max(-1)[said != 0])[:-6:-1])
    assert (mistakes.predictions == said[mistakes.rows]).all()


def test_a_perturbation_moves_one_number_of_one_capsule(run, data, inside):
    grid = analysis.perturbations(run, data.images[4])
    assert grid.amounts == pytest.approx(np.arange(-5, 6) * 0.05)
    redrawn = analysis.reconstructions(run, data.images).redrawn
    assert relative_error(redrawn, inside.reconstructions) < 1e-5
    assert relative_error(grid.images[2, 5], redrawn[4]) < 1e-5

    x = np.zeros((3, 4))
    x[1] = inside.capsules[4, 1] + np.array([0, 0, 0, 0.4])
    hidden, last = map(run.variables["params"]["decoder"].get, ("hidden_0", "output"))
    x = np.maximum(x.ravel() @ hidden["kernel"] + hidden["bias"], 0)
    expected = 1 / (1 + np.exp(-(x @ last["kernel"] + last["bias"])))
    moved = analysis.perturbations(run, data.images[4], 1, [0, 0.4]).images[3, 1]
    assert relative_error(moved.ravel(), expected) < 1e-5


def test_couplings_entropy_and_activity(run, data, inside):
    c = np.asarray(capsjax.coupling_coefficients(inside.votes), float)
    assert relative_error(analysis.mean_couplings(run, data.images).values, c[:, 2].mean(0)) < 1e-5
    bits = analysis.entropy_by_iteration(run, data.images)
    assert bits == pytest.approx(-(c * np.log2(c)).sum(-1).mean((0, 2)), rel=1e-5)
    assert bits[0] == pytest.approx(np.log2(3))
    assert bits[2] < analysis.entropy_by_iteration(analysis.untrained(run), data.images)[2]

    peak = inside.primary.activations.max(0)
    threshold = np.sort(peak, None)[4:6].mean()
    dead = analysis.capsule_activity(run, data.images, threshold).dead
    assert dead.sum() == 5 and (dead == (peak < threshold)).all()


def test_support_adds_up_to_each_iterations_length(run, data, inside):
    steps = analysis.routing_steps(run, data.images[0])
    stopped = [capsjax.routing(inside.votes[0], count) for count in (1, 2, 3)]
    assert relative_error(steps.scores, np.linalg.norm(stopped, axis=-1)) < 1e-5
    size = steps.by_capsule.sum((2, 3))
    assert relative_error(size**2 / (1 + size**2), steps.scores) < 1e-5


def test_support_comes_from_where_the_ink_is(run):
    image = np.zeros((14, 14), np.uint8)
    image[1:3, 8:10] = 255
    patches = np.argwhere(abs(analysis.routing_steps(run, image).by_pixel).max((0, 1)) > 1e-4)
    assert (patches.min(0).tolist(), patches.max(0).tolist()) == ([0, 5], [2, 7])


def test_equal_couplings_are_one_iteration(run, data, inside):
    poses = [capsjax.routing(inside.votes, count) for count in (1, 3, 40)]
    said = np.linalg.norm(poses, axis=-1).argmax(-1)
    result = analysis.accuracy_by_iterations(run, *data, [1, 3, 40])
    assert result.accuracy.tolist() == np.mean(said == data.labels, 1).tolist()
    assert result.changed.tolist() == np.mean(said != said[0], 1).tolist()
    assert result.changed.any()
    changes = analysis.routing_changes(run, *data)
    assert (changes.accuracy_if_equal, changes.accuracy) == tuple(result.accuracy[:2])
    assert changes.mended - changes.broken == pytest.approx(np.diff(result.accuracy)[0])
    assert result.images == 101


@pytest.mark.parametrize("images", [20, 500])
def test_one_image_is_not_drawn_as_a_peak(images):
    one = np.array([0, 1, 0]) / images
    result = Iterations(np.arange(1, 4), 0.9 + one, one, 3, images)
    both = analysis.plot_accuracy_by_iterations(result).axes
    for axes in both:
        assert one.max() / np.ptp(axes.get_ylim()) <= 0.05
    if images == 500:
        interval = both[0].collections[0].get_segments()[0][:, 1]
        assert interval == pytest.approx([0.8706, 0.9233], abs=1e-4)  # Wilson's, for 450 of 500


@pytest.mark.parametrize(
    ("kind", "amounts", "change"),
    [
        ("rotate", [0, 90], lambda x: np.rot90(x, -1, (1, 2))),
        ("shift", [0, 0.15], lambda x: np.pad(x, [(0, 0), (0, 0), (2, 0), (0, 0)])[:, :, :14]),
    ],
)
def test_transformations(run, data, inside, kind, amounts, change):
    result, changed = analysis.equivariance(run, *data, kind, amounts), change(data.images)
    assert (result.examples == [data.images[0], changed[0]]).all()
    true = np.arange(101), data.labels
    assert relative_error(result.poses[0], inside.capsules[true]) < 1e-5
    assert relative_error(result.scores[1], run.scores(changed)[true]) < 1e-5
    assert result.accuracy[1] == np.mean(run.predict(changed) == data.labels)


def test_scaling_by_two_makes_four_times_the_ink(run):
    image = np.pad(np.full((1, 4, 4), 255, np.uint8), [(0, 0), (5, 5), (5, 5)])
    examples = analysis.equivariance(run, image, [0], "scale", [1, 2]).examples
    assert examples[1].sum() == pytest.approx(4 * examples[0].sum(), rel=0.01)


def test_scrambling_moves_whole_tiles_and_leaves_the_rim(run, data):
    image = np.arange(196, dtype=np.uint8).reshape(1, 14, 14, 1)
    before, after = analysis.scrambling(run, image, [0], [3]).examples[..., 0]

    def tiles(x):
        return [x[i : i + 4, j : j + 4].tolist() for i in (1, 5, 9) for j in (1, 5, 9)]

    assert tiles(after) != tiles(before) == sorted(tiles(after))
    assert (after[0] == before[0]).all() and (after[:, -1] == before[:, -1]).all()
    result = analysis.scrambling(run, *data)
    assert result.fall[0] == 0 < result.fall[1:].min()
    assert result.accuracy[0] == summary(run.path)["test_accuracy"] > result.accuracy[1:].max()


def test_the_graph_puts_each_child_beside_its_favourite():
    favourites, settings = np.array([2, 2, 0, 1, 2, 0]), dict(mpl.rcParams)
    values = np.vstack([0.1 + 0.7 * np.eye(3)[favourites], np.full((2, 3), 1 / 3)])
    figure = analysis.plot_coupling_graph(Couplings(values, np.ones((2, 2, 2))), ["a", "b", "$^$"])
    figure.draw_without_rendering()
    axes = figure.axes[0]
    hubs, dots = np.array([text.get_position() for text in axes.texts]), axes.collections[1]
    nearest = np.linalg.norm(dots.get_offsets()[:, None] - hubs, axis=-1).argmin(1)
    assert nearest.tolist() == [*favourites, 3, 3]
    assert axes.texts[3].get_text().split() == ["no", "favourite"]
    colours = dots.get_facecolors()
    assert (colours[2:] == colours[:-2]).all() and (colours[0] != colours[1]).any()
    assert dict(mpl.rcParams) == settings


class Silent(RoutingRule):
    def __call__(self, links):
        poses = capsjax.squash(links.votes().mean(-3))
        return capsjax.Capsules(poses, (poses**2).sum(-1))


def test_a_rule_with_no_couplings_or_iterations_says_so(run, data):
    with pytest.raises(analysis.NotApplicable, match="does not return its couplings"):
        analysis.routing_steps(with_rule(run, Silent), data.images[0])
    with pytest.raises(analysis.NotApplicable, match="one pass"):
        analysis.accuracy_by_iterations(with_rule(run, Silent), *data)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda run, x, y: analysis.confusion_matrix(run, x, y[1:]), "each of the 101 images"),
        (lambda run, x, y: analysis.perturbations(run, x[0], 3), "from 0 to 2"),
        (lambda run, x, y: analysis.mean_couplings(run, x[:0]), "no images"),
        (lambda run, x, y: analysis.equivariance(run, x, y, "shear"), "rotate, shift, scale"),
        (lambda run, x, y: analysis.equivariance(run, x, y, "scale", [0]), "above 0"),
        (lambda run, x, y: analysis.scrambling(run, x, y, [1]), "from 2 to 14"),
        (lambda run, x, y: analysis.accuracy_by_iterations(run, x, y, [0]), "1 or more"),
    ],
)
def test_mistakes_are_named(run, data, call, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        call(run, *data)
