"""Notices when a run has stalled, and starts it again from a new network if that is far below its target."""

import numpy as np
import torch

from fastcem.method.adam import Adam
from fastcem.method.progress import PerRun
from fastcem.method.state import TrainState
from fastcem.policy.agent import Model
from fastcem.system.devices import upload
from fastcem.tracing.streams import scramble

WINDOW = 25  # iterations whose returns are averaged
_PATIENCE = 150  # iterations without a gain, or as many as the gains took


def with_window_closed(state: TrainState) -> TrainState:
    """A gain is a twentieth more of the way from the worst return than any earlier window had come."""
    progress = state.progress
    mean, record = progress.window_sum / WINDOW, progress.best_window
    gained = mean - progress.worst_return > 1.05 * (record - progress.worst_return)
    best_window, gained_at = np.where(gained, mean, record), np.where(gained, state.iterations, progress.gained_at)
    return state._replace(progress=progress._replace(window_sum=0 * mean, best_window=best_window, gained_at=gained_at))


def stalled(state: TrainState, target: float) -> PerRun:
    progress, reached = state.progress, np.maximum(state.progress.best_window, state.eval_history.best_return)
    waited = state.iterations - progress.gained_at >= np.maximum(_PATIENCE, progress.gained_at - progress.restarted_at)
    is_far = target - reached > (target - progress.worst_return) / 4
    # One that has never learned is as good as new.
    return waited & (is_far | progress.is_stuck(target)) & (progress.updates > 0)


def restarted(state: TrainState, model: Model, chosen: PerRun) -> TrainState:
    """The best policy stays, and is the one that the run saves unless a later one beats it."""
    progress, device = state.progress, state.policy.device
    progress = progress._replace(
        restarts=progress.restarts + chosen,
        restarted_at=np.where(chosen, state.iterations, progress.restarted_at),
        best_window=np.where(chosen, -np.inf, progress.best_window),
    )
    seeds = state.constants.hyperparameters.seed ^ scramble(progress.restarts.astype(np.int64))
    fresh = Adam.start(model.initial_weights(torch.from_numpy(seeds)).to(device))
    is_chosen = upload(chosen, device)[:, None]
    adam = Adam(*(torch.where(is_chosen, new, old) for new, old in zip(fresh, state.adam, strict=True)))
    return state._replace(adam=adam, policy=state.normalization.folded_into(model, adam.weights), progress=progress)
