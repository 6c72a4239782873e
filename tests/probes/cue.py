"""A task that is learned at once, for tests to bend in one way each."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import fastcem


class Cue(gymnasium.Env):
    """Shows a bit, and pays 1 for naming it. It ends itself after `length` steps."""

    observation_space, action_space, length = Box(0, 1, (2,)), Discrete(2), 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._draw(), {}

    def _draw(self):
        self.bit = int(self.np_random.random() < 0.5)
        return self.show()

    def show(self):
        return np.float32([self.bit, 1 - self.bit])

    def pay(self, action):
        return float(action == self.bit)

    def step(self, action):
        reward, self.age = self.pay(action), self.age + 1
        return self._draw(), reward, False, self.age == self.length, {}


def bent(**changes):
    return type("Bent", (Cue,), changes)


def one_step(reward, actions=None, observations=None, observe=lambda state: state):
    """Registers dynamics whose state is one uniform number, and gives their id."""
    gymnasium.registry.pop("OneStep-v0", None)
    fastcem.register(
        "OneStep-v0",
        reset=lambda stream: (fastcem.uniform(stream, 0),),
        observe=observe,
        step=lambda state, action, stream: (state, reward(action, stream), True),
        observation_space=observations or Box(0, 1, (1,)),
        action_space=actions or Discrete(2),
        max_episode_steps=1,
    )
    return "OneStep-v0"


def plain_loop(env, policy, episodes):
    returns = np.zeros(episodes)
    for episode in range(episodes):
        observation, over = env.reset(seed=episode)[0], False
        while not over:
            observation, reward, *ends, _ = env.step(policy.act(observation))
            returns[episode], over = returns[episode] + reward, any(ends)
    return returns
