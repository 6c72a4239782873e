"""The state of runs that train together. Each field has a leading run axis, of length 1 for a single run."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.method.adam import Adam
from fastcem.method.elites import Percentiles
from fastcem.method.normalization import Normalization
from fastcem.method.progress import EvalHistory, PerRun, Progress
from fastcem.policy.agent import Agent
from fastcem.policy.network import Network, Table
from fastcem.presets import Method
from fastcem.system.devices import upload


class Hyperparameters(NamedTuple):
    """The settings in which runs that train together may differ: numbers for one run, or arrays for several."""

    seed: Any
    learning_rate: Any
    percentile: Any


class Constants(NamedTuple):
    """What follows from the settings, and so is not saved."""

    numbers: PerRun  # in their sweep
    hyperparameters: Hyperparameters
    # The same on the device.
    seeds: Tensor
    learning_rates: Tensor  # [run, 1]
    percentiles: Percentiles


class Baseline(NamedTuple):
    """The return that is expected after an observation is `mean + spread * output`."""

    adam: Adam
    mean: PerRun
    spread: PerRun


def baseline_model(agent: Agent) -> Network:
    return (Table if agent.features.indexed else Network)((agent.features.inputs, 96, 96, 1), head_scale=0.01)


class Kept(NamedTuple):
    """The best episodes of earlier batches."""

    steps: Tensor  # each one's observation, action and mask, flat
    lengths: Tensor
    returns: Tensor


class TrainState(NamedTuple):
    """It is never changed in place, so the last good state is always at hand."""

    iterations: int
    constants: Constants
    adam: Adam
    normalization: Normalization
    policy: Tensor  # Adam's weights, with the normalisation folded in
    best_policy: Tensor
    progress: Progress
    eval_history: EvalHistory
    # Of the latest batch, and not saved.
    returns: Tensor | None = None
    info: PerRun | None = None  # a dictionary for each run
    kept: Kept | None = None
    # Where steps are ranked, `policy` is an average of those that have played.
    playing_policy: Tensor | None = None
    log_noise: Adam | None = None
    baseline: Baseline | None = None

    @classmethod
    def start(
        cls, agent: Agent, method: Method, device: torch.device, runs: dict[int, Hyperparameters]
    ) -> "TrainState":
        """Of runs, by their numbers."""
        given = Hyperparameters(*map(np.array, zip(*runs.values(), strict=True)))
        seeds, rates = torch.from_numpy(given.seed), torch.from_numpy(given.learning_rate).float()[:, None]
        percentiles = Percentiles.of(given.percentile.tolist(), method.group_size or method.episodes, device)
        weights = agent.model.initial_weights(seeds).to(device)
        normalization = Normalization.start(weights, agent.features.columns * method.normalize)
        state = cls(
            iterations=0,
            constants=Constants(np.array(list(runs)), given, seeds.to(device), rates.to(device), percentiles),
            adam=Adam.start(weights),
            normalization=normalization,
            policy=(policy := normalization.folded_into(agent.model, weights)),
            best_policy=policy,
            progress=Progress.start(len(runs)),
            eval_history=EvalHistory.start(len(runs)),
            kept=Kept(*[weights[:, :0]] * 3) if method.keep_elites else None,
        )
        if method.rank == "episodes":
            return state
        log_noise = Adam.start(weights.new_full((len(runs), agent.head.reals), math.log(method.noise)))
        baseline = Baseline(
            Adam.start(baseline_model(agent).initial_weights(~seeds).to(device)), *np.zeros((2, len(runs)))
        )
        return state._replace(playing_policy=policy, log_noise=log_noise, baseline=baseline)

    @property
    def noise(self) -> Tensor | None:
        """[run, real part], where it is not the head's own."""
        return self.log_noise.weights.exp() if self.log_noise else None

    def info_of(self, run: int) -> dict[str, float]:
        return {} if self.info is None else dict(self.info[run])

    @property
    def size(self) -> int:
        return len(self.constants.numbers)

    @property
    def steps_played(self) -> float:
        return float((self.progress.env_steps + self.eval_history.eval_steps).sum())

    def take(self, mask: PerRun) -> "TrainState":
        return self if mask.all() else self.at(*np.flatnonzero(mask))

    def at(self, *runs: int) -> "TrainState":
        indices = np.array(runs, int)
        on_device = upload(indices, self.policy.device)  # torch would copy an array there for each field, and wait
        return self.mapped(
            lambda _, field: field[indices] if isinstance(field, np.ndarray) else field.index_select(0, on_device)
        )

    @staticmethod
    def join(states: Sequence["TrainState"]) -> "TrainState":
        """They must have had equally many iterations."""
        fields = [state.fields() for state in states]
        return states[0].mapped(
            lambda name, first: (torch.cat if torch.is_tensor(first) else np.concat)([each[name] for each in fields])
        )

    def fields(self) -> dict[str, Any]:
        """Every tensor and array, by a name such as `adam.mean`."""
        fields: dict[str, Any] = {}
        self.mapped(fields.setdefault)
        return fields

    def mapped(self, function: Callable[[str, Any], Any]) -> "TrainState":
        """With `function(name, field)` in place of each."""

        def walk(tree: Any, path: str) -> Any:
            return tree._make(
                walk(field, f"{path}{name}.")
                if isinstance(field, tuple)
                else field
                if field is None or type(field) is int
                else function(path + name, field)
                for name, field in zip(tree._fields, tree, strict=True)
            )

        state: TrainState = walk(self, "")
        return state
