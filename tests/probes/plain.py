"""Plain Gymnasium environments, each of which isolates one way for a collector to go wrong."""

import os
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Echo(gymnasium.Env):
    """Shows one of two observations, and pays for the action that goes with it. It reuses one array, if it can."""

    def __init__(self, observation_space, action_space, steps=2):
        self.observation_space, self.action_space, self._steps = observation_space, action_space, steps
        self.shown, self.wanted = self._two(observation_space), self._two(action_space)
        self._shared = self.shown[0].copy() if isinstance(observation_space, spaces.Box) else None

    @classmethod
    def maker(cls, *arguments):
        return partial(cls, *arguments)

    @staticmethod
    def _two(space):
        space.seed(1)
        first = space.sample()
        others = (space.sample() for _ in range(100))
        return first, max(others, key=lambda other: np.abs(Echo._flat(space, other) - Echo._flat(space, first)).sum())

    @staticmethod
    def _flat(space, value):
        return spaces.flatten(space, value).astype(float)

    def _next(self):
        self._case = self.np_random.integers(2)
        if self._shared is None:
            return self.shown[self._case]
        self._shared[...] = self.shown[self._case]
        return self._shared

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        return self._next(), {}

    def miss(self, case, action):
        right, wrong = (self._flat(self.action_space, self.wanted[each]) for each in (case, 1 - case))
        return np.abs(self._flat(self.action_space, action) - right).sum() / np.abs(wrong - right).sum()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self._age = -self.miss(self._case, action), self._age + 1
        return self._next(), reward, self._age == self._steps, False, {}


class Endless(gymnasium.Env):
    """Pays its action at each step, and never ends. After so many steps in all, it goes wrong in the given way."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    pay = 1

    def __init__(self, fault=None, after=0, spared_process=None):
        self._fault, self._left, self._spared = fault, after, spared_process

    def reset(self, *, seed=None, options=None):
        if self._fault == "old generator":
            np.random.seed(seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self._left -= 1
        fault = self._fault if self._left < 0 and os.getpid() != self._spared else None
        if fault == "raises":
            raise KeyError("the motor is gone")
        if fault == "exits":
            raise SystemExit(0)
        if fault == "dies":
            os._exit(7)
        if fault == "prints":
            print("a step")
        luck = np.random.random() if fault == "old generator" else 0
        return np.zeros(1 if fault == "shrinks" else 2, np.float32), self.pay * action + luck, False, False, {}


gymnasium.register("Endless-v0", Endless)
gymnasium.register(
    "Pole-v0", lambda **options: CartPoleEnv(**options), max_episode_steps=100
)  # with no dynamics of ours
