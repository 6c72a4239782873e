"""A trained policy, ready to act in Gymnasium."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fastcem.errors import InputError
from fastcem.network import Network, logits_of

_CHUNK = 4096  # observations whose activations still fit in cache


class Policy:
    """`layers` holds an [inputs, outputs] matrix and a bias for each layer, with ReLU between."""

    def __init__(self, network: Network, weights: Tensor) -> None:
        self.network = network
        self.layers = network.layers(weights.to("cpu", copy=True))

    def __repr__(self) -> str:
        return f"Policy({self.network})"

    def act(self, observation: ArrayLike) -> int | NDArray[np.int64]:
        """The greedy action for one observation, or an array of them for a batch."""
        observations = self._checked(observation)
        rows = torch.from_numpy(observations.reshape(-1, self.network.sizes[0]))
        if observations.ndim == 1:
            return int(logits_of(self.layers, rows).argmax())
        actions = torch.cat([logits_of(self.layers, chunk).argmax(1) for chunk in rows.split(_CHUNK)])
        return actions.numpy().reshape(observations.shape[:-1])

    def _checked(self, observation: ArrayLike) -> NDArray[np.float32]:
        features = self.network.sizes[0]
        wanted = f"act takes an observation of {features} finite numbers, or a batch of them"
        if isinstance(observation, Tensor):
            observation = observation.detach().cpu().float().numpy()
        try:
            observations = np.asarray(observation).astype(np.float32, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"{wanted}. From reset's (observation, info), pass only the first.") from error
        if observations.shape[-1:] != (features,):
            raise InputError(f"{wanted}, not shape {observations.shape}.")
        if not np.isfinite(observations).all():
            raise InputError(f"{wanted}, not NaN or infinity.")
        return observations
