"""Axes, lines and markers, laid out for `templates/parts/plots.html` to render as SVG.

Positions are percentages, so a plot stretches to any width while text and lines keep their size.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

Point = tuple[float, float]
# A value and its label.
Tick = tuple[float, str]

PALETTE_CLASSES = tuple(f"palette-{number}" for number in range(1, 7))

# A narrower y axis would make a healthy model's noise look like a large drop.
_MIN_AUC_RANGE = 0.1
_MAX_TICK_INTERVALS = 5
# Labels with more decimals would overlap, so only the first and last ticks are drawn.
_MAX_TICK_DECIMALS = 3
_EPSILON = 1e-9


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick] = ()
    title: str = ""

    def scale_to_percent(self, value: float) -> float:
        """Return the position of `value` on the axis, clamped to 0 to 100."""
        share = (value - self.low) / (self.high - self.low)
        return round(10_000 * min(max(share, 0), 1)) / 100


def build_rounded_axis(low: float, high: float, title: str = "") -> Axis:
    """Return an axis that covers `low` to `high`, with its ends and ticks on round numbers."""
    min_step = (high - low) / _MAX_TICK_INTERVALS
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    candidates = (magnitude * factor for factor in (1, 2, 5, 10))
    step = next(candidate for candidate in candidates if candidate >= min_step * (1 - _EPSILON))
    first, last = math.floor(low / step + _EPSILON), math.ceil(high / step - _EPSILON)
    decimals = max(0, -math.floor(math.log10(step) + _EPSILON))
    ticks = [(index * step, f"{index * step:.{decimals}f}") for index in range(first, last + 1)]
    if decimals > _MAX_TICK_DECIMALS:
        ticks = [ticks[0], ticks[-1]]
    return Axis(first * step, last * step, ticks, title)


def compute_auc_range(values: Sequence[float]) -> tuple[float, float]:
    """Return the range of `values`, widened to _MIN_AUC_RANGE within 0 to 1."""
    margin = max(0, _MIN_AUC_RANGE - (max(values) - min(values))) / 2
    return max(min(values) - margin, 0), min(max(values) + margin, 1)


def split_at_gaps[Item](
    items: Iterable[Item], get_x: Callable[[Item], float]
) -> Iterator[list[Item]]:
    """Yield the runs of `items` whose x values are consecutive integers."""
    for _, run in groupby(enumerate(items), lambda pair: get_x(pair[1]) - pair[0]):
        yield [item for _, item in run]


class Marker(NamedTuple):
    css_class: str
    x: float
    y: float
    radius: float
    tooltip: str


class Region(NamedTuple):
    """A range of the x axis, over the plot's full height."""

    css_class: str
    x: float
    width: float
    tooltip: str
    # The ISO day that a click opens. None for background shading.
    day: str | None


class Label(NamedTuple):
    """Text above the plot, which starts or ends at `x`."""

    css_class: str
    x: float
    text: str
    tooltip: str


@dataclass
class Plot:
    """Methods take data coordinates, and add a legend entry for a `label`.

    Later elements of each kind are drawn over earlier ones.
    """

    title: str
    x_axis: Axis
    y_axis: Axis
    # CSS class and SVG path data.
    paths: list[tuple[str, str]] = field(default_factory=list)
    markers: list[Marker] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    # Labels by CSS class.
    legend: dict[str, str] = field(default_factory=dict)

    def add_lines(self, css_class: str, lines: Iterable[Sequence[Point]], label: str = "") -> None:
        """Add one path with a separate stroke for each of `lines`."""
        if path_data := "".join(map(self._format_path_data, lines)):
            self.paths.append((css_class, path_data))
            self._add_legend_entry(css_class, label)

    def add_diagonal(self) -> None:
        """Add the line y = x over the x axis."""
        self.add_lines("reference-line", [[(0, 0), (self.x_axis.high, self.x_axis.high)]])

    def add_marker(
        self, css_class: str, point: Point, tooltip: str, label: str = "", radius: float = 4
    ) -> None:
        x, y = self._scale_point(point)
        self.markers.append(Marker(css_class, x, round(y, 2), round(radius, 1), tooltip))
        self._add_legend_entry(f"marker {css_class}", label)

    def add_region(
        self,
        css_class: str,
        x_range: tuple[float, float],
        tooltip: str,
        label: str = "",
        day: str | None = None,
    ) -> None:
        left, right = map(self.x_axis.scale_to_percent, x_range)
        if right > left:
            self.regions.append(Region(css_class, left, round(right - left, 2), tooltip, day))
            self._add_legend_entry(css_class, label)

    def _add_legend_entry(self, css_class: str, label: str) -> None:
        if label:
            self.legend[css_class] = label

    def _scale_point(self, point: Point) -> Point:
        """Return SVG coordinates, in which y increases downwards."""
        x, y = point
        return self.x_axis.scale_to_percent(x), 100 - self.y_axis.scale_to_percent(y)

    def _format_path_data(self, line: Sequence[Point]) -> str:
        coordinates = " ".join(f"{x:g},{y:g}" for x, y in map(self._scale_point, line))
        # `h0`, a segment of zero length, makes a single point visible.
        return f"M{coordinates}h0" if line else ""
