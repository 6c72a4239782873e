"""A trained policy, ready to act in Gymnasium."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from fastcem.errors import InputError
from fastcem.policy.agent import Agent
from fastcem.policy.heads import for_env

_CHUNK = 4096  # observations whose activations still fit in cache


class Policy:
    def __init__(self, agent: Agent, weights: Tensor) -> None:
        self.agent, self.weights = agent, weights.to("cpu", copy=True)
        self._outputs_of = agent.model.function(self.weights)

    def __repr__(self) -> str:
        return f"Policy({self.agent.model})"

    def act(self, observation: Any) -> Any:
        """The greedy action for an observation, or an array of them for a batch as a vector environment gives it."""
        rows, batch_shape = self._rows(observation)
        head, inputs = self.agent.head, torch.from_numpy(rows)
        chunks = inputs.split(_CHUNK) if len(rows) > _CHUNK else [inputs]
        actions = for_env(head, np.concatenate([head.best(self._outputs_of(chunk)).numpy() for chunk in chunks]))
        if not batch_shape and isinstance(head.space, spaces.Discrete):
            return int(actions[0])
        return actions.reshape((*batch_shape, *actions.shape[1:]))

    def _rows(self, observation: Any) -> tuple[NDArray[np.float32], tuple[int, ...]]:
        features = self.agent.features
        if isinstance(observation, Tensor):
            observation = observation.detach().cpu().double().numpy()
        try:
            batch_shape = _batch_shape(features.space, observation)
            count = int(np.prod(batch_shape)) if batch_shape else 1
            flat = (
                features.of_batch(observation, count)
                if batch_shape or features.indexed
                else features.of_one(observation)
            )
            rows = np.array(flat, np.float32, order="C").reshape(count, features.columns)
        except (TypeError, ValueError, LookupError) as error:
            raise self._refusal(f": {error}. From reset's (observation, info), pass only the first") from error
        if not np.isfinite(rows).all():
            raise self._refusal(", not a number outside it" if features.indexed else ", not NaN or infinity")
        return rows, batch_shape

    def _refusal(self, cause: str) -> InputError:
        space = self.agent.features.space
        wanted = f"shape {space.shape}" if isinstance(space, spaces.Box) else str(space)
        return InputError(f"act takes an observation of {wanted}, or a batch of them{cause}.")


def _batch_shape(space: Space[Any], observation: Any) -> tuple[int, ...]:
    """The axes that the first array in the observation has before those of its space."""
    if isinstance(space, spaces.Dict):
        key = next(iter(space.spaces))
        return _batch_shape(space[key], observation[key])
    if isinstance(space, spaces.Tuple):
        if len(observation) != len(space):
            raise ValueError(f"it has {len(observation)} items")
        return _batch_shape(space[0], observation[0])
    if space.shape is None:
        return () if space.contains(observation) else (len(observation),)
    shape = np.shape(observation)
    if shape[(axes := max(len(shape) - len(space.shape), 0)) :] != space.shape:
        raise ValueError(f"it has shape {shape}")
    return tuple(shape[:axes])
