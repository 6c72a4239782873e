"""`metrics.csv`. It is read by its columns' names, since pandas or a spreadsheet may have saved it again."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fastcem.errors import InputError
from fastcem.method.progress import PerRun
from fastcem.runs.folder import METRICS

if TYPE_CHECKING:  # `plot` needs no torch
    from fastcem.method.state import TrainState

_WHOLE = ("iteration", "env_steps", "elites")


class Row(NamedTuple):
    iteration: int
    env_steps: Any
    loss: Any
    reward_mean: Any
    reward_bound: Any
    elites: Any
    eval_return: Any  # NaN if there was no evaluation
    seconds: float

    @classmethod
    def of(cls, state: "TrainState", eval_returns: PerRun | None, seconds: float) -> "Row":
        """With an array for each figure in which runs differ."""
        at, eval_return = state.progress, math.nan if eval_returns is None else eval_returns
        return cls(
            state.iterations, at.env_steps, at.loss, at.reward_mean, at.reward_bound, at.elites, eval_return, seconds
        )

    def alone(self) -> "Row":
        """With the numbers of its only run."""
        return Row._make(each if isinstance(each, int | float) else each.item() for each in self)

    @property
    def steps_per_second(self) -> float:
        return self.env_steps / self.seconds if self.seconds else 0


def as_lines(rows: Iterable[Sequence[float]]) -> list[str]:
    """Of each `Row`'s numbers, with no line end."""
    return [
        f"{int(iteration)},{int(steps)},{loss},{mean},{bound},{int(elites)},"
        f"{'' if math.isnan(score) else score},{seconds:.6f}"
        for iteration, steps, loss, mean, bound, elites, score, seconds in rows
    ]


def read_metrics(folder: Path, needed: Sequence[str]) -> list[dict[str, str]]:
    """The rows in order, with the needed cells as a run writes them. A last row that is cut short is left out."""
    path = folder / METRICS
    try:
        text = path.read_text(encoding="utf-8-sig")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        header, *lines = [cells for cells in csv.reader(io.StringIO(text), delimiter=delimiter) if any(cells)]
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{str(path)!r} is missing, or is not a CSV file in UTF-8 with a header.") from error
    names, needed = [name.strip() for name in header], ["iteration", *needed]
    required = {*needed} & {*Row._fields}  # a row may end before the columns that follow those
    if missing := [name for name in needed if names.count(name) != 1]:
        raise InputError(f"{str(path)!r} needs one column named {missing[0]}. Restore it, or move the file away.")
    # pandas writes its index with no name, and reads that back as "Unnamed: 0".
    unnamed, rows = [name for name in names if name.partition(":")[0] in ("", "Unnamed")], []
    for number, cells in enumerate(lines, 2):
        row = dict(zip(names, cells, strict=False))
        for name in unnamed:
            row.pop(name, None)
        try:
            if len(cells) > len(names) or not row.keys() >= required:
                raise ValueError(f"it has {len(cells)} cells under {len(names)} names")
            for name in needed:
                row[name] = _number(name, row.get(name, ""), delimiter)
            rows.append(row)
        except ValueError as error:
            if cells is not lines[-1] or text.endswith("\n"):
                raise InputError(f"Row {number} of {str(path)!r} cannot be read: {error}.") from error
    return sorted(rows, key=lambda row: int(row["iteration"]))


def _number(name: str, cell: str, delimiter: str) -> str:
    if cell.isdecimal():
        return cell
    text = cell.strip() if delimiter == "," else cell.strip().replace(",", ".")  # semicolons go with decimal commas
    if not text and name not in _WHOLE:
        return text
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"its {name} is {cell!r}, not a number") from None
    if name in _WHOLE and not number.is_integer():
        raise ValueError(f"its {name} is {cell!r}, not a whole number")
    return f"{number:.0f}" if name in _WHOLE else text


def metrics_up_to(folder: Path, iteration: int, info_names: Sequence[str] = ()) -> str:
    """The header, and the rows so far without any that a killed run wrote after its checkpoint.

    Columns that someone has added are kept, after the run's own.
    """
    rows = read_metrics(folder, Row._fields) if iteration and (folder / METRICS).exists() else []
    names = list(dict.fromkeys([*Row._fields, *(f"info/{name}" for name in info_names), *(rows[0] if rows else [])]))
    writer = csv.DictWriter(text := io.StringIO(), names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(row for row in rows if int(row["iteration"]) <= iteration)
    return text.getvalue()
