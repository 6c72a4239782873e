"""A trained policy, ready to act in Gymnasium."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from fastcem.errors import InputError
from fastcem.policy.agent import Agent
from fastcem.policy.features import Words, item_of
from fastcem.policy.heads import Composite, for_env, gaussian_mean
from fastcem.policy.masks import as_masks, mask_in
from fastcem.policy.plain_module import plain_module


class Policy:
    def __init__(self, agent: Agent, weights: Tensor, noise: Tensor | None = None) -> None:
        self.agent, self.weights = agent, weights.to("cpu", copy=True)
        # Of each real part, as a share of half its range.
        self.noise = np.full(agent.head.reals, agent.head.noise) if noise is None else noise.cpu().double().numpy()
        self.rng = np.random.default_rng()  # which samples actions
        space, head = agent.features.space, agent.head
        self._outputs_of = agent.model.array_function(self.weights)
        # The usual call gets the shortest way: one array or state in, and one greedy action out.
        self._usual_shape = space.shape if isinstance(space, spaces.Box) and not agent.is_masked else None
        self._states = range(0)
        if isinstance(space, spaces.Discrete) and not agent.is_masked:
            self._states = range(first := int(space.start), first + agent.features.inputs)
        self._first_action = int(head.space.start) if isinstance(head.space, spaces.Discrete) else None

    def __repr__(self) -> str:
        return f"Policy({self.agent.model})"

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The action for an observation, or a batch of them for a batch as a vector environment gives it.

        It is the most likely action, or with `sample` one drawn as in training. `mask` says which choices are legal.
        """
        if mask is None and not sample and type(observation) is np.ndarray and observation.shape == self._usual_shape:
            row = observation.astype(np.float32, copy=False).ravel()
            if row.dot(row) < math.inf:
                return self._greedy(self._outputs_of(row))
        if (
            mask is None
            and not sample
            and isinstance(observation, int | np.integer)
            and int(observation) in self._states
        ):
            return self._greedy(self._outputs_of(np.array([int(observation) - self._states.start], np.float32)))
        outputs, batch_shape = self._outputs(observation, mask)
        if not (sample or batch_shape):
            return self._greedy(outputs[0])
        actions = for_env(self.agent.head, self._parts(outputs, sample=sample))
        return _reshaped(actions, batch_shape) if batch_shape else self._alone(actions)

    def probabilities(self, observation: Any, mask: Any = None) -> NDArray[np.float64]:
        """Of each choice, with the parts of the action end to end."""
        if not self.agent.head.choices:
            raise InputError("Real actions have no probabilities. They are normal around `act`, with `policy.noise`.")
        outputs, batch_shape = self._outputs(observation, mask)
        chances = []
        for logits in self._logits(outputs.astype(np.float64)):
            numerators = np.exp(logits - logits.max(1, keepdims=True))
            chances.append(numerators / numerators.sum(1, keepdims=True))
        return np.concatenate(chances, 1).reshape(*batch_shape, sum(self.agent.head.choices))

    def to_module(self) -> nn.Module:
        """A plain torch module, from a batch of raw observations to logits, or to the means of real actions."""
        return plain_module(self.agent, self.weights)

    @cached_property
    def _greedy(self) -> Callable[[NDArray[np.float32]], Any]:
        """From one row of outputs."""
        head, first = self.agent.head, self._first_action
        if first is not None:
            return lambda outputs: first + int(outputs.argmax())
        if isinstance(space := head.space, spaces.Box) and not isinstance(head, Composite):
            scaled, scaling, reach, dtype, shape = head.scaled, head.scaling, head.reach, space.dtype, space.shape
            return lambda outputs: scaled(gaussian_mean(outputs, reach), *scaling).astype(dtype).reshape(shape)
        return lambda outputs: self._alone(for_env(head, self._parts(outputs[None], sample=False)))

    def _alone(self, actions: Any) -> Any:
        return int(actions[0]) if self._first_action is not None else item_of(self.agent.head.space, actions, 0)

    def _logits(self, outputs: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(outputs, np.cumsum(self.agent.head.choices, dtype=int), 1)[:-1]

    def _parts(self, outputs: NDArray[Any], *, sample: bool) -> NDArray[Any]:
        head = self.agent.head
        means = gaussian_mean(outputs[:, sum(head.choices) :], head.reach)
        if sample:  # the highest of logits with Gumbel's noise is a draw from their softmax
            outputs = outputs + self.rng.gumbel(size=outputs.shape)
            means = means + self.noise * self.rng.normal(size=means.shape)
        return np.column_stack([*(logits.argmax(1) for logits in self._logits(outputs)), means])

    def _outputs(self, observation: Any, mask: Any) -> tuple[NDArray[np.float32], tuple[int, ...]]:
        rows, batch_shape = self._rows(observation)
        outputs, choices = self._outputs_of(rows), self.agent.head.choices
        if mask is None and self.agent.is_masked and (mask := mask_in(observation)) is None:
            raise InputError("This policy was trained with action masks. Pass the environment's as `mask`.")
        if mask is not None:
            try:
                legal = as_masks(mask.cpu().numpy() if isinstance(mask, Tensor) else mask, choices, len(rows))
            except ValueError as error:
                raise InputError(f"The policy cannot act: {error}.") from error
            outputs[:, : legal.shape[1]][~legal] = -np.inf
        return outputs, batch_shape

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
    if Words.describes(space):
        return tuple(np.shape(observation))
    if space.shape is None:
        return () if space.contains(observation) else (len(observation),)
    shape = np.shape(observation)
    if shape[(axes := max(len(shape) - len(space.shape), 0)) :] != space.shape:
        raise ValueError(f"it has shape {shape}")
    return tuple(shape[:axes])


def _reshaped(actions: Any, batch_shape: tuple[int, ...]) -> Any:
    if isinstance(actions, dict):
        return {key: _reshaped(part, batch_shape) for key, part in actions.items()}
    if isinstance(actions, tuple):
        return tuple(_reshaped(part, batch_shape) for part in actions)
    return actions.reshape((*batch_shape, *actions.shape[1:]))
