"""`fastcem plot`, and a sweep's picture."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from fastcem.errors import InputError
from fastcem.runs.folder import CONFIG, METRICS, holds_search
from fastcem.runs.metrics import read_metrics
from fastcem.sweeps.design import Design
from fastcem.sweeps.statistics import bootstrap_mean, carried_forward
from fastcem.system.files import read_json, write_whole
from fastcem.system.output import output_path

# The column of metrics.csv and the axis's label, for each name.
_X = {
    "steps": ("env_steps", "environment steps"),
    "seconds": ("seconds", "seconds"),
    "iterations": ("iteration", "iteration"),
    "objects": ("env_steps", "objects scored"),
}
_Y = {
    "train": ("reward_mean", "mean return in training"),
    "eval": ("eval_return", "mean return in evaluation"),
    "best": ("eval_return", "best score"),
}
_NUMBERS_HEADER = ["panel", "label", "x", "y", "low", "high"]


class Axes(NamedTuple):
    x: str = "steps"
    y: str = "train"
    smooth: int = 1

    @property
    def columns(self) -> tuple[str, str]:
        return _X[self.x][0], _Y.get(self.y, (self.y,))[0]


class Series(NamedTuple):
    """A run, or the seeds of one combination of a sweep."""

    panel: str
    label: str
    curves: list[NDArray[np.float64]]  # each is [x or y, point]


class Line(NamedTuple):
    panel: str
    label: str
    points: NDArray[np.float64]  # [x, y, and a band's low and high if it has one, point]
    half_stopped: float  # the x by which half of its runs have ended


def plot_folders(
    folders: list[Path | str],
    output: Path | str | None,
    axes: Axes,
    labels: Sequence[str] = (),
    title: str | None = None,
) -> Path:
    if not folders:
        raise InputError("Give the folder of a run or a sweep.")
    paths = [Path(folder).expanduser() for folder in folders]
    if all(map(holds_search, paths)):
        axes = axes._replace(x="objects" if axes.x == "steps" else axes.x, y="best" if axes.y in _Y else axes.y)
    names_differ = len({path.resolve().name for path in paths}) == len(paths)
    series = [
        each for path in paths for each in _series_in(path, path.resolve().name if names_differ else str(path), axes)
    ]
    if labels and len(labels) != len(series):
        raise InputError(
            f"--labels needs one for each of these {len(series)}: {', '.join(each.label for each in series)}."
        )
    series = [each._replace(label=label) for each, label in zip(series, labels, strict=True)] if labels else series
    if not (lines := _lines(series)):
        raise InputError(f"No {axes.columns[1]} has been logged yet, so there is nothing to plot.")
    path = output_path(output, paths[0] / "curves.png", ".png", ".svg", ".pdf")
    save_figure(_draw(lines, axes, title), path)
    _save_numbers(lines, path)
    return path


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(file := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    write_whole(path, file.getvalue())


def _save_numbers(lines: list[Line], picture: Path) -> None:
    writer, header = csv.writer(text := io.StringIO(), lineterminator="\n"), ",".join(_NUMBERS_HEADER).encode()
    writer.writerow(_NUMBERS_HEADER)
    for line in lines:  # a spreadsheet would run a cell that starts like a formula
        names = ["'" * name.startswith(tuple("=+-@\t\r")) + name for name in (line.panel, line.label)]
        writer.writerows([*names, *point, *[""] * (4 - len(point))] for point in line.points.T.tolist())
    path = picture.with_suffix(".csv")
    if path.name == METRICS or (path.exists() and not path.read_bytes().startswith(header)):  # it is some other table
        path = picture.with_name(f"{picture.name}.csv")
    write_whole(path, text.getvalue().encode())


def _series_in(folder: Path, name: str, axes: Axes) -> list[Series]:
    settings = read_json(folder / CONFIG)
    if "sweep" not in settings:
        return [Series(settings.get("env_id") or "", name, [_curve(folder, axes)])]
    design, series = Design.from_data(settings), []
    for index, combination in enumerate(design.combinations):
        members = [design.folder_of(folder, number) for number in design.numbers_of(index)]
        if curves := [_curve(member, axes) for member in members if (member / METRICS).exists()]:
            label = design.label({key: value for key, value in combination.items() if key != "env_id"}) or name
            panel = design.config_of(index).env_id or read_json(members[0] / CONFIG).get("env_id") or ""
            series.append(Series(panel, f"{label} ({len(curves)} seeds)", curves))
    return series


def _curve(folder: Path, axes: Axes) -> NDArray[np.float64]:
    rows = [row for row in read_metrics(folder, axes.columns) if all(row[name] for name in axes.columns)]
    x, y = np.array([[float(row[name]) for row in rows] for name in axes.columns])
    if axes.smooth > 1 and rows:  # the mean of each point and those before it
        sums, last = np.cumsum([0, *y]), np.arange(1, len(y) + 1)
        y = (sums[last] - sums[np.maximum(last - axes.smooth, 0)]) / np.minimum(last, axes.smooth)
    return np.array([x, y])


def _lines(series: list[Series]) -> list[Line]:
    series = [each._replace(curves=curves) for each in series if (curves := [c for c in each.curves if c.size])]
    lines = []
    for panel, label, curves in series:
        last = max(curve[0, -1] for each in series if each.panel == panel for curve in each.curves)
        x = np.linspace(max(curve[0, 0] for curve in curves), last, 200)
        points = curves[0] if len(curves) == 1 else np.array([x, *bootstrap_mean(carried_forward(curves, x))])
        lines.append(Line(panel, label, points, float(np.median([curve[0, -1] for curve in curves]))))
    return lines


@matplotlib.rc_context({"text.parse_math": False})
def _draw(lines: list[Line], chosen: Axes, title: str | None) -> Figure:
    panels = list(dict.fromkeys(line.panel for line in lines))
    columns = math.ceil(len(panels) / (rows := math.ceil(len(panels) / 4)))
    figure = Figure(figsize=(7, 4.2) if len(panels) == 1 else (4 * columns, 3.2 * rows), layout="constrained")
    if title and len(panels) > 1:
        figure.suptitle(title)
    for index, panel in enumerate(panels):
        axes, own = figure.add_subplot(rows, columns, index + 1), [line for line in lines if line.panel == panel]
        drawn, note = [], None
        for _, _, (x, y, *band), half_stopped in own:
            # Where most runs are only carried forward, the curve would pass for a plateau of learning.
            end = len(x) if half_stopped >= 0.95 * x[-1] else max(1, int((x <= half_stopped).sum()))
            drawn += axes.plot(x[:end], y[:end], marker="." if len(x) == 1 else None)
            if end < len(x):
                axes.plot(x[end - 1 :], y[end - 1 :], ":", color=drawn[-1].get_color())
                note = "dotted: most runs have stopped"
            if band:
                axes.fill_between(x, *band, alpha=0.25, color=drawn[-1].get_color(), linewidth=0)
        heading = title if title and len(panels) == 1 else panel
        axes.set(title=heading, xlabel=_X[chosen.x][1], ylabel=_Y.get(chosen.y, (chosen.y,))[-1])
        if chosen.x in ("steps", "objects"):
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        labels = [line.label for line in own]
        axes.legend(drawn, labels, fontsize="small", loc="lower right", title=note, title_fontsize="small")
    return figure
