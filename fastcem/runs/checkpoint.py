"""The checkpoint: tensors and plain data only, so that loading one runs no code."""

import io
from os import PathLike
from pathlib import Path

import torch

from fastcem.adam import Adam
from fastcem.errors import InputError
from fastcem.evaluation import Evaluator
from fastcem.network import Network
from fastcem.plan import Plan
from fastcem.policy import Policy
from fastcem.progress import Progress
from fastcem.runs.folder import CHECKPOINT, write_whole

FORMAT = 1


def save_checkpoint(
    folder: Path, plan: Plan, adam: Adam, progress: Progress, evaluator: Evaluator, train_seconds: float
) -> None:
    best = evaluator.best
    contents = {
        "format": FORMAT,
        "env_id": plan.task.env_id,
        "sizes": list(plan.network.sizes),
        "adam": {name: tensor.cpu() for name, tensor in adam._asdict().items()},
        "best": best and {"weights": best.weights.cpu(), "mean": best.mean, "lower_bound": best.lower_bound},
        "progress": progress._asdict(),
        "evaluations": evaluator.count,
        "eval_steps": evaluator.steps,
        "train_seconds": train_seconds,
    }
    saved = io.BytesIO()
    torch.save(contents, saved)
    write_whole(folder / CHECKPOINT, saved.getvalue())


def load_policy(run_dir: str | PathLike[str], *, best: bool = False) -> Policy:
    """The latest policy of a run, or with `best` the one that scored highest in an evaluation."""
    path = Path(run_dir).expanduser() / CHECKPOINT
    if not path.is_file():
        raise InputError(f"{str(run_dir)!r} holds no {CHECKPOINT}. Give the folder of a run.")
    with path.open("rb") as file:
        try:
            contents = torch.load(file, map_location="cpu", weights_only=True)
            version = contents["format"]
            if version == FORMAT:
                saved = contents["best" if best else "adam"]
                policy = saved and Policy(Network(tuple(contents["sizes"])), saved["weights"][0])
        except Exception as error:  # what torch raises depends on where the damage is
            raise InputError(f"{str(path)!r} is damaged, or is not a fastcem checkpoint.") from error
    if version != FORMAT:
        raise InputError(f"{str(path)!r} has format {version!r}, and this release reads {FORMAT}. Upgrade fastcem.")
    if not isinstance(policy, Policy):
        raise InputError(f"The run in {str(run_dir)!r} ended with no best policy. Leave out best=True for its latest.")
    return policy
