"""The snake and the boat as ordinary Gymnasium environments, which their dynamics are checked and timed against."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Snake(gymnasium.Env[Any, Any]):
    """Places and directions are complex: the real part counts columns, and the imaginary one rows."""

    def __init__(self, walls: bool = True) -> None:
        self.observation_space, self.action_space, self.walls = Box(-1, 1, (5,)), Discrete(3, start=-1), walls

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.body, self.direction = [4 + 4j], 1j ** int(self.np_random.integers(4))
        self.place_apple()
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.direction *= 1j ** int(action)
        head, crashed = self.look(self.direction)
        ate = head == self.apple and not crashed
        self.body = [head, *(self.body if ate else self.body[:-1])]
        if ate and len(self.body) < 100:
            self.place_apple()
        return self.observe(), float(ate), crashed or len(self.body) == 100, False, {}

    def look(self, direction: complex) -> tuple[complex, bool]:
        ahead = self.body[0] + direction
        wrapped = complex(ahead.real % 10, ahead.imag % 10)
        return wrapped, (self.walls and wrapped != ahead) or wrapped in self.body[:-1]

    def place_apple(self) -> None:
        self.apple = self.body[0]
        while self.apple in self.body:
            self.apple = complex(*self.np_random.integers(10, size=2))

    def observe(self) -> Any:
        dangers = [self.look(self.direction * turn)[1] for turn in (-1j, 1, 1j)]
        apple = (self.apple - self.body[0]) / self.direction
        return np.sign(np.array([*dangers, apple.real, apple.imag], np.float32))


class Boat(gymnasium.Env[Any, Any]):
    def __init__(self, drag: float = 0.3, current: float = 0.2) -> None:
        low, high = np.array([[0, -np.pi, -np.inf], [np.inf, np.pi, np.inf]], np.float32)
        self.observation_space, self.action_space = Box(low, high), MultiDiscrete([3, 5])
        self.drag, self.current = drag, current

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        distance, side, self.heading = self.np_random.uniform([4, -np.pi, -np.pi], [8, np.pi, np.pi]).tolist()
        self.x, self.y, self.speed = distance * math.cos(side), distance * math.sin(side), 0.0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        resistance = math.copysign(self.drag * abs(self.speed) ** 1.8, self.speed)
        self.speed += ((-0.5, 0, 1)[action[0]] - resistance) / 4
        self.heading += (-1, -0.3, 0, 0.3, 1)[action[1]] / 4
        self.x += (self.speed * math.cos(self.heading) + self.current) / 4
        self.y += self.speed * math.sin(self.heading) / 4
        distance = math.hypot(self.x, self.y)
        moored = distance < 0.5 and abs(self.speed) < 0.8
        return self.observe(), 10 * moored - 0.02 * distance, moored, False, {}

    def observe(self) -> Any:
        bearing = math.remainder(math.atan2(-self.y, -self.x) - self.heading, math.tau)
        return np.array([math.hypot(self.x, self.y), bearing, self.speed], np.float32)


gymnasium.register("PlainSnake-v0", f"{__name__}:Snake", max_episode_steps=200, reward_threshold=15)
gymnasium.register("PlainBoat-v0", f"{__name__}:Boat", max_episode_steps=100, reward_threshold=6)
