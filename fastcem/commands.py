"""The commands other than `train`, as functions. Their signatures are the flags, and they import torch when called."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, Suppress, arg

from fastcem.config import BackendName, Config, IfGiven

if TYPE_CHECKING:
    from fastcem.sweeps.results import Results
    from fastcem.tools.bench import Speed
    from fastcem.tools.evaluate import Score

RunDir = Annotated[Positional[Path | str], arg(metavar="DIR")]
Output = Annotated[Path | str | None, arg(metavar="FILE", help_behavior_hint="")]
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
    env: FromPython = None,
    module: FromPython = None,
) -> "Score":
    """Score a run's policy on fresh episodes, with a 95% confidence interval.

    Args:
        run_dir: The folder of a run.
        episodes: How many to play, at least 5.
        sampled: Sample actions as in training, in place of the greedy ones.
        best: Take the policy that scored highest in an evaluation, in place of the latest.
        seed: Chooses the episodes.
        backend: What plays them. (default: gymnasium, if it can make the environment)
        env_id: The run's own, repeated if it names a module, to allow importing that.
    """
    from fastcem.tools.evaluate import score_run

    return score_run(run_dir, episodes, seed, backend, env_id, env, module, greedy=not sampled, best=best)


def video(
    run_dir: RunDir,
    *,
    output: Output = None,
    episodes: int = 1,
    best: bool = False,
    seed: int = 0,
    env_id: IfGiven[str] = None,
    env: FromPython = None,
    module: FromPython = None,
) -> Path:
    """Film a run's policy as it plays. No display is needed.

    Args:
        run_dir: The folder of a run.
        output: A .gif or .mp4 file. (default: DIR/video.gif)
        episodes: How many to play.
        best: Take the policy that scored highest in an evaluation, in place of the latest.
        seed: Chooses the episodes.
        env_id: The run's own, repeated if it names a module, to allow importing that.
    """
    from fastcem.tools.video import film

    return film(run_dir, output, episodes, seed, env_id, env, module, best=best)


def plot(
    run_dirs: Annotated[Positional[Sequence[Path | str]], arg(metavar="DIR [DIR ...]")], *, output: Output = None
) -> Path:
    """Draw learning curves, with a panel for each environment.

    Args:
        run_dirs: The folders of runs or sweeps.
        output: A .png, .svg or .pdf file. (default: curves.png in the first folder)
    """
    from fastcem.sweeps.plot import plot_folders

    return plot_folders([run_dirs] if isinstance(run_dirs, str | Path) else list(run_dirs), output)


def export(run_dir: RunDir, *, output: Output = None, best: bool = False, module: FromPython = None) -> Path:
    """Write a run's policy as an ONNX model, from a batch of raw observations to greedy actions.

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
