"""Cohort charts: Dice per scan, and predicted against labelled volume."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from atriumseg.evaluation.agreement import Agreement
from atriumseg.evaluation.drawing import encode_figure

COLOURS = (
    *("#1f5fa8", "#e8822a", "#2a9d68", "#c83e4d", "#8662b8", "#8c5a3c"),
    *("#e07ab8", "#6b7480", "#a8a820", "#27b3c4", "#111111", "#f2c14e"),
)
GREY = "#5b6776"


class Chart(NamedTuple):
    """`data_url` is an SVG. `positions` has each case's point, in percent from the top left."""

    data_url: str
    positions: list[list[float]]


def export_chart(figure: Figure, axes: Axes, x: Any, y: Any) -> Chart:
    """Encode `figure` as SVG, with the positions of the data points `x`, `y` in the image."""
    data_url = encode_figure(figure, "svg")
    fractions = (axes.transData + figure.transFigure.inverted()).transform(np.column_stack([x, y]))
    return Chart(data_url, (100 * abs(fractions - (0, 1))).round(2).tolist())


def create_axes(width_inches: float, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Return a chart's figure and its axes, with fixed margins and a grid."""
    figure = Figure(figsize=(width_inches, 3.8))
    axes = figure.add_axes((0.75 / width_inches, 0.14, 1 - 0.9 / width_inches, 0.83))
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e9edf1")
    return figure, axes


def plot_dice(dice_sets: Sequence[Sequence[float]]) -> Chart:
    """Plot each set's Dice, sorted by the first set. The mean and the positions are that set's."""
    figure, axes = create_axes(11, "Scan, from the lowest Dice to the highest", "Dice, %")
    percent = 100 * np.array(dice_sets)[:, np.argsort(dice_sets[0], kind="stable")]
    ranks = np.arange(1, percent.shape[1] + 1)
    for set_index, values in reversed(list(enumerate(percent))):
        size = 4 if set_index or len(ranks) > 50 else 6
        axes.plot(ranks, values, "o", markersize=size, color=COLOURS[set_index % len(COLOURS)])
    axes.axhline(percent[0].mean(), color=COLOURS[0], linestyle="--", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.5, len(ranks) + 0.5)
    return export_chart(figure, axes, ranks, percent[0])


def plot_volume_scatter(volumes: Agreement) -> Chart:
    """Plot predicted against labelled volume, with the identity line."""
    figure, axes = create_axes(5.4, "Labelled volume, mL", "Predicted volume, mL")
    all_volumes = np.concatenate([volumes.labelled, volumes.predicted])
    limits = 0.9 * all_volumes.min(), 1.05 * all_volumes.max()
    axes.plot(limits, limits, color=GREY, linewidth=1)
    axes.plot(
        volumes.labelled, volumes.predicted, "o", markersize=5, color=COLOURS[0], clip_on=False
    )
    axes.set(xlim=limits, ylim=limits)
    return export_chart(figure, axes, volumes.labelled, volumes.predicted)


def plot_bland_altman(volumes: Agreement) -> Chart:
    """Plot the volume differences against the means, with the bias and limits of agreement."""
    figure, axes = create_axes(5.4, "Mean of the two volumes, mL", "Predicted minus labelled, mL")
    axes.axhline(volumes.bias, color=GREY, linewidth=1)
    for limit in volumes.limits or ():
        axes.axhline(limit, color=GREY, linewidth=1, linestyle="--")
    means = (volumes.labelled + volumes.predicted) / 2
    axes.plot(means, volumes.differences, "o", markersize=5, color=COLOURS[0])
    return export_chart(figure, axes, means, volumes.differences)
