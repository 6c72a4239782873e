"""`fastcem plot`, and a sweep's picture."""

import io
import math
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from fastcem.errors import InputError
from fastcem.runs.folder import CONFIG, METRICS
from fastcem.runs.metrics import read_metrics
from fastcem.sweeps.design import Design
from fastcem.sweeps.statistics import bootstrap_mean, carried_forward
from fastcem.system.files import read_json, write_whole
from fastcem.system.output import output_path


class Series(NamedTuple):
    """One line: a run, or the seeds of one combination of a sweep."""

    panel: str
    label: str
    curves: list[NDArray[np.float64]]  # each is [steps or mean return, iteration]


def plot_folders(folders: list[Path | str], output: Path | str | None) -> Path:
    if not folders:
        raise InputError("Give the folder of a run or a sweep.")
    paths = [Path(folder).expanduser() for folder in folders]
    names_differ = len({path.resolve().name for path in paths}) == len(paths)
    series = [each for path in paths for each in _series_in(path, path.resolve().name if names_differ else str(path))]
    path = output_path(output, paths[0] / "curves.png", ".png", ".svg", ".pdf")
    save_figure(_draw(series), path)
    return path


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(file := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    write_whole(path, file.getvalue())


def _series_in(folder: Path, name: str) -> list[Series]:
    settings = read_json(folder / CONFIG)
    if "sweep" not in settings:
        return [Series(settings.get("env_id") or "", name, [_curve(folder)])]
    design, series = Design.from_data(settings), []
    for index, combination in enumerate(design.combinations):
        members = [design.folder_of(folder, number) for number in design.numbers_of(index)]
        if curves := [_curve(member) for member in members if (member / METRICS).exists()]:
            label = design.label({key: value for key, value in combination.items() if key != "env_id"}) or name
            panel = design.config_of(index).env_id or read_json(members[0] / CONFIG).get("env_id") or ""
            series.append(Series(panel, f"{label} ({len(curves)} seeds)", curves))
    return series


def _curve(folder: Path) -> NDArray[np.float64]:
    names = ("env_steps", "reward_mean")
    rows = read_metrics(folder, names)
    return np.array([[float(row[name] or "nan") for row in rows] for name in names])


@matplotlib.rc_context({"text.parse_math": False})
def _draw(series: list[Series]) -> Figure:
    series = [each._replace(curves=curves) for each in series if (curves := [c for c in each.curves if c.size])]
    if not (panels := list(dict.fromkeys(each.panel for each in series))):
        raise InputError("No iteration has been logged yet, so there is nothing to plot.")
    columns = math.ceil(len(panels) / (rows := math.ceil(len(panels) / 4)))
    size = (7, 4.2) if len(panels) == 1 else (4 * columns, 3.2 * rows)
    figure = Figure(figsize=size, layout="constrained")
    for index, panel in enumerate(panels):
        axes, own = figure.add_subplot(rows, columns, index + 1), [each for each in series if each.panel == panel]
        last_step, lines = max(curve[0, -1] for each in own for curve in each.curves), []
        for each in own:
            if len(each.curves) == 1:
                lines += axes.plot(*each.curves[0], marker="." if each.curves[0].shape[1] == 1 else None)
                continue
            steps = np.linspace(max(curve[0, 0] for curve in each.curves), last_step, 200)
            mean, low, high = bootstrap_mean(carried_forward(each.curves, steps))
            lines += axes.plot(steps, mean)
            axes.fill_between(steps, low, high, alpha=0.25, color=lines[-1].get_color(), linewidth=0)
        axes.set(title=panel, xlabel="environment steps", ylabel="mean return in training")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(lines, [each.label for each in own], fontsize="small", loc="lower right")
    return figure
