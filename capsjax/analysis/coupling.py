"""Shows which children choose which class."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from capsjax.analysis.drawing import NARROW, arranged, by_name, is_narrow, short, styled
from capsjax.analysis.probe import couplings_of, internals
from capsjax.runs.run import Run

MOST_CHILDREN, MOST_CLASSES = 400, 12  # more would hide one another in a graph
_REST = -1  # the node for children of no class that is shown


class Couplings(NamedTuple):
    """Links the class capsules to their children, which are in the order of `activations`."""

    values: np.ndarray  # (children, classes), of the last iteration
    activations: np.ndarray  # the children's, (rows, columns, types)


def mean_couplings(run: Run, images: Any) -> Couplings:
    """Averages over `images`: one image in a list, say, or all those of a class."""
    count, values, activations = 0, np.zeros(()), np.zeros(())
    for output in internals(run, images):
        count += len(output.scores)
        values = values + couplings_of(run, output)[:, -1].sum(0, float)
        activations = activations + output.primary.activations.sum(0, float)
    return Couplings(values / count, activations / count)


def entropy(couplings: Any) -> np.ndarray:
    """Gives bits, over the last axis: 0 for a child with one parent, and log₂(parents) for equal
    couplings. Leaky couplings are first scaled to sum to 1.

    >>> print(entropy([[0.25, 0.25, 0.25, 0.25], [0, 0, 1, 0]]))
    [2. 0.]
    """
    return stats.entropy(np.maximum(np.asarray(couplings, float), 1e-300), base=2, axis=-1).round(9)


@styled
def plot_coupling_graph(
    couplings: Couplings | Mapping[str, Couplings], class_names: Sequence[str]
) -> Figure:
    """Draws each child beside the class to which it couples most, above a histogram of entropies.

    Several results, by name, stand side by side. A graph has the 400 most active children and the
    12 most chosen classes. Children of other classes, or with no favourite, are in the middle.
    """
    results = by_name(couplings)
    keys = [[f"{kind} {index}" for index in range(len(results))] for kind in ("graph", "histogram")]
    stacked = [[key] for pair in zip(*keys, strict=True) for key in pair]
    figure, axes = arranged(
        (keys, 0.8 + 4.6 * len(results), (4.9, 1.0)), (stacked, NARROW, (4.0, 1.1) * len(results))
    )
    graphs, histograms = ([axes[key] for key in row] for row in keys)
    types = max(result.activations.shape[-1] for result in results.values())
    palette = mpl.colors.ListedColormap(mpl.colormaps["turbo"](np.linspace(0.08, 0.95, types)))
    colours = mpl.cm.ScalarMappable(mpl.colors.Normalize(-0.5, types - 0.5), palette)
    for (name, result), graph, histogram in zip(results.items(), graphs, histograms, strict=True):
        _draw_graph(graph, result, class_names, colours)
        graph.set_title(name)
        _draw_entropies(histogram, result.values)
    bar: Any = {"ax": graphs[0], "location": "bottom"} if is_narrow() else {"ax": graphs}
    ticks = MaxNLocator(5, integer=True)
    figure.colorbar(colours, label="type of child", ticks=ticks, shrink=0.6, aspect=30, **bar)
    return figure


def _draw_graph(axes: Axes, result: Couplings, class_names: Sequence[str], colours: Any) -> None:
    activations = result.activations.ravel()
    children = np.argsort(-activations, kind="stable")[:MOST_CHILDREN]
    values, strengths = result.values[children], activations[children]
    chosen = np.where(np.ptp(values, 1) > 0, values.argmax(1), _REST)
    counts = np.bincount(chosen[chosen != _REST], minlength=len(class_names))
    classes = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    chosen[~np.isin(chosen, classes)] = _REST
    hubs, places = _layout(classes, chosen)

    lines = [(place, hubs[hub]) for place, hub in zip(places, chosen, strict=True)]
    shades = [(0, 0, 0, 0.1 + 0.7 * min(x, 1)) for x in values.max(1)]
    axes.add_collection(LineCollection(lines, colors=shades, linewidths=0.6))
    areas = (4 + 60 * strengths / max(strengths.max(), 1e-12)) * min(1, 10 / len(children) ** 0.5)
    types = colours.to_rgba(children % result.activations.shape[-1])
    x, y = places.T
    axes.scatter(x, y, s=areas, c=types, edgecolors="white", linewidths=0.3, zorder=2)
    names = {index: short(class_names[index], 18) for index in map(int, classes)}
    if _REST in chosen:
        names[_REST] = "other" if len(classes) < len(class_names) else "no favourite"
    box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": "grey", "alpha": 0.9}
    font = 9 if max(map(len, names.values())) <= 3 else 8  # or the names hide the children
    for hub, name in names.items():
        (x, y), name = hubs[hub], textwrap.fill(name, 10)
        axes.text(x, y, name, ha="center", va="center", bbox=box, size=font)
    reach = max(1.4, 1.04 * np.abs(places).max())
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_axis_off()


def _layout(classes: np.ndarray, chosen: np.ndarray) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Puts the classes on a circle, and each child on a spring from its choice."""
    hubs = {index: place[::-1] for index, place in nx.circular_layout(classes.tolist()).items()}
    hubs[_REST] = np.zeros(2)
    places = np.zeros((len(chosen), 2))
    for hub in np.unique(chosen):
        members = np.flatnonzero(chosen == hub)
        start = {0: (0.5, 0.5)}
        star = nx.spring_layout(nx.star_graph(len(members)), pos=start, fixed=[0], seed=0)
        offsets = np.array([star[index + 1] for index in range(len(members))]) - start[0]
        radius = 0.14 + 0.3 * (len(members) / len(chosen)) ** 0.5
        places[members] = hubs[hub] + offsets * radius / np.linalg.norm(offsets, axis=1).max()
    return hubs, places


def _draw_entropies(axes: Axes, values: np.ndarray) -> None:
    bits, most = entropy(values), np.log2(max(values.shape[1], 2))
    axes.stairs(*np.histogram(bits.clip(0, most), 50, (0, most)), fill=True, color="grey")
    axes.margins(y=0.45)
    axes.set_ylabel("children")
    axes.set_xlabel(f"entropy in bits: mean {bits.mean():.3f} of {most:.3f}")
    axes.text(0.02, 0.85, f"largest coupling {values.max():.3f}", transform=axes.transAxes)
