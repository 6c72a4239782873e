"""Snake on a 10x10 board: `fastcem train --env-id examples.snake:Snake-v0`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

import fastcem
from fastcem import integer, xp

SIDE = 10
CELLS = SIDE * SIDE
START = 44
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]  # in rows and columns, clockwise from north
COLORS = np.array([(24, 24, 32), (80, 200, 120), (230, 70, 70)], np.uint8)  # of the floor, the snake and the apple


def reset(stream: Any) -> tuple[Any, ...]:
    """The head's cell, its heading, the length, the apple's cell, and for how many more steps each cell is covered."""
    board = [int(cell == START) for cell in range(CELLS)]
    apple = integer(stream, 0, 0, CELLS - 1)
    return START, integer(stream, 1, 0, 4), 1, apple + (apple >= START), *board


def look(head: Any, heading: Any, board: list[Any], walls: bool) -> tuple[Any, Any]:
    """The next cell that way, and whether to go there is fatal. The tail's tip moves away in time."""
    down, right = xp.take(MOVES, heading % 4)
    row, column = head // SIDE + down, head % SIDE + right
    cell = row % SIDE * SIDE + column % SIDE
    outside = (row < 0) | (row >= SIDE) | (column < 0) | (column >= SIDE)
    return cell, (walls & outside) | (xp.take(board, cell) > 1)


def observe(state: tuple[Any, ...], *, walls: bool = True) -> tuple[Any, ...]:
    """Dangers to the left, ahead and to the right, and whether the apple lies ahead and to the right."""
    head, heading, _, apple, *board = state
    dangers = [look(head, heading + turn, board, walls)[1] for turn in (-1, 0, 1)]
    down, right = xp.take(MOVES, heading)
    rows, columns = apple // SIDE - head // SIDE, apple % SIDE - head % SIDE
    return *dangers, xp.sign(rows * down + columns * right), xp.sign(rows * right - columns * down)


def step(state: tuple[Any, ...], turn: Any, stream: Any, *, walls: bool = True) -> tuple[Any, ...]:
    head, heading, length, apple, *board = state
    head, crashed = look(head, heading + turn, board, walls)
    ate = (head == apple) & ~crashed
    length = length + ate
    board = [xp.where(head == cell, length, left - (~ate & (left > 0))) for cell, left in enumerate(board)]

    # A new apple is the n-th free cell: start at n, and move on by one for each covered cell on the way.
    free = integer(stream, 0, 0, xp.maximum(CELLS - length, 1))
    for cell, left in enumerate(board):
        free += (left > 0) & (free >= cell)
    return (head, (heading + turn) % 4, length, xp.where(ate, free, apple), *board), ate, crashed | (length == CELLS)


def render(state: tuple[float, ...]) -> Any:
    _, _, _, apple, *board = state
    kinds = [2 if cell == apple else int(left > 0) for cell, left in enumerate(board)]
    return COLORS[np.reshape(kinds, (SIDE, SIDE))].repeat(24, 0).repeat(24, 1)


fastcem.register(
    "Snake-v0",
    reset=reset,
    observe=observe,
    step=step,
    render=render,
    render_fps=12,
    observation_space=Box(-1, 1, (5,)),
    action_space=Discrete(3, start=-1),
    max_episode_steps=200,
    reward_threshold=15,
)
