"""The commands other than `train`, as functions. Their signatures are the flags, and they import torch when called."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, Suppress, arg

from fastcem.checks import one_of, whole
from fastcem.config import BackendName, Config, IfGiven, checked
from fastcem.searches.command import search as search
from fastcem.system.notebook import shown

if TYPE_CHECKING:
    from fastcem.sweeps.results import Results
    from fastcem.tools.bench import Speed
    from fastcem.tools.evaluate import Score, SweepScores

XName = Literal["steps", "seconds", "iterations"]
RunDir = Annotated[Positional[Path | str], arg(metavar="DIR")]
Output = Annotated[Path | str | None, arg(metavar="FILE", help_behavior_hint="")]
EnvKwargs = Annotated[Any, arg(constructor=str | None, metavar="JSON", help_behavior_hint="")]
FromPython = Suppress[Any]  # an `env` or a `module`, as given to `Trainer`


def evaluate(
    run_dir: RunDir,
    *,
    episodes: int = 100,
    sampled: bool = False,
    best: bool = False,
    seed: int = 0,
    backend: IfGiven[BackendName] = None,
    env_id: IfGiven[str] = None,
    env_kwargs: EnvKwargs = None,
    env: FromPython = None,
    module: FromPython = None,
) -> "Score | SweepScores":
    """Score a run's policy on fresh episodes, with a 95% confidence interval.

    Args:
        run_dir: The folder of a run, or of a sweep.
        episodes: How many to play, at least 5.
        sampled: Sample actions as in training, in place of the greedy ones.
        best: Take the policy that scored highest in an evaluation, in place of the latest.
        seed: Chooses the episodes.
        backend: What plays them. (default: gymnasium, if it can make the environment)
        env_id: The run's own, repeated if it names a module, to allow importing that.
        env_kwargs: Options for the environment, in place of the run's own of the same names.
    """
    from fastcem.tools.evaluate import Scorer

    return Scorer(episodes, seed, not sampled, best, backend, env_id, env_kwargs, env, module).score(run_dir)


def video(
    run_dir: RunDir,
    *,
    output: Output = None,
    episodes: int = 1,
    best: bool = False,
    seed: int = 0,
    env_id: IfGiven[str] = None,
    env_kwargs: EnvKwargs = None,
    env: FromPython = None,
    module: FromPython = None,
) -> Path:
    """Film a run's policy as it plays. No display is needed, and a notebook shows the film.

    Args:
        run_dir: The folder of a run.
        output: A .gif or .mp4 file. (default: DIR/video.gif)
        episodes: How many to play.
        best: Take the policy that scored highest in an evaluation, in place of the latest.
        seed: Chooses the episodes.
        env_id: The run's own, repeated if it names a module, to allow importing that.
        env_kwargs: Options for the environment, in place of the run's own of the same names.
    """
    from fastcem.tools.video import film

    return shown(film(run_dir, output, episodes, seed, env_id, env_kwargs, env, module, best=best))


def plot(
    run_dirs: Annotated[Positional[Sequence[Path | str]], arg(metavar="DIR [DIR ...]")],
    *,
    output: Output = None,
    x: XName = "steps",
    y: str = "train",
    smooth: int = 1,
    labels: Annotated[Sequence[str], arg(help_behavior_hint="")] = (),
    title: IfGiven[str] = None,
) -> Path:
    """Draw learning curves, with a panel for each environment, and write their numbers beside them as CSV.

    Args:
        run_dirs: The folders of runs or sweeps.
        output: A .png, .svg or .pdf file. (default: curves.png in the first folder)
        x: What to draw them against.
        y: train or eval for those returns, or a column of metrics.csv, such as info/is_success.
        smooth: Average each point with those before it, so many in all.
        labels: A name for each line: a run, or a sweep's combination.
        title: In place of the environment's name.
    """
    from fastcem.sweeps.plot import Axes, plot_folders

    axes = Axes(checked("x", x, one_of(XName)), y, checked("smooth", smooth, whole(1)))
    folders: list[Path | str] = [run_dirs] if isinstance(run_dirs, str | Path) else list(run_dirs)
    names = [labels] if isinstance(labels, str) else list(map(str, labels))
    return shown(plot_folders(folders, output, axes, names, title))


def export(run_dir: RunDir, *, output: Output = None, best: bool = False, module: FromPython = None) -> Path:
    """Write a run's policy as an ONNX model, from a batch of raw observations to greedy actions and probabilities.

    Args:
        run_dir: The folder of a run.
        output: The file. (default: DIR/policy.onnx)
        best: Take the policy that scored highest in an evaluation, in place of the latest.
    """
    from fastcem.tools.export import export_run

    return export_run(run_dir, output, module, best=best)


def sweep(
    config: Config | None = None, *, seeds: int | None = None, env: Any = None, module: Any = None, **alternatives: Any
) -> "Results":
    """Train every combination of the alternatives, as in `learning_rate=[0.003, 0.01]`, on 16 seeds by default."""
    from fastcem.sweeps.sweep import run_sweep

    return run_sweep(config or Config(), seeds, alternatives, env, module)


def bench(config: Config | None = None, *, seconds: float = 0.5, env: Any = None, module: Any = None) -> "list[Speed]":
    """Measure steps/s on this machine across the back ends, batch sizes and threads that are not given."""
    from fastcem.tools.bench import run_bench

    return run_bench(config or Config(), seconds, env, module)


def list_envs() -> str:
    """List the environments that have built-in dynamics or a preset, with their back ends and targets."""
    from fastcem.tools.envs import table_of_envs

    return table_of_envs()
