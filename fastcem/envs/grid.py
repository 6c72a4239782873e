"""FrozenLake, Taxi and CliffWalking, played from Gymnasium's own transition tables."""

from typing import Any

import numpy as np

from fastcem.envs.dynamics import Dynamics
from fastcem.tracing import xp
from fastcem.tracing.streams import Stream, uniform
from fastcem.tracing.xp import State, Values

# The table of moves is [state, action, outcome, field]. Its sizes are fixed, so that all maps share one kernel.
ACTIONS, OUTCOMES, FIELDS = 8, 3, 4
CUMULATIVE_CHANCE, NEXT_STATE, REWARD, TERMINATED = range(FIELDS)
MOST_STATES = 2**24 // (ACTIONS * OUTCOMES * FIELDS)  # an index must be exact in float32


def reset(stream: Stream, starts: Values, moves: Values) -> State:
    """`starts` is their count, and then the states, which are equally likely."""
    chance = uniform(stream, 0)
    return (xp.look_up(starts, 1 + xp.floor(chance * xp.look_up(starts, 0 * chance))),)


def observe(state: State) -> State:
    return state


def step(state: State, action: Values, stream: Stream, starts: Values, moves: Values) -> tuple[State, Values, Values]:
    first, chance = (state[0] * ACTIONS + action) * (OUTCOMES * FIELDS), uniform(stream, 0)
    move = first
    for outcome in range(OUTCOMES - 1):
        move += FIELDS * (chance > xp.look_up(moves, first + (outcome * FIELDS + CUMULATIVE_CHANCE)))
    return (
        (xp.look_up(moves, move + NEXT_STATE),),
        xp.look_up(moves, move + REWARD),
        xp.look_up(moves, move + TERMINATED) > 0,
    )


def grid_dynamics(env: Any) -> Dynamics | None:
    """Of an unwrapped toy-text environment, or None if its tables do not tell all that it does."""
    if getattr(env, "fickle_passenger", False) or len(env.P) > MOST_STATES:
        return None
    moves = np.zeros((len(env.P), ACTIONS, OUTCOMES, FIELDS))
    moves[..., CUMULATIVE_CHANCE] = 1
    for state, actions in env.P.items():
        for action, outcomes in actions.items():
            own = moves[state, action, : len(outcomes)]
            own[:] = outcomes
            own[:, CUMULATIVE_CHANCE] = own[:, CUMULATIVE_CHANCE].cumsum()
    (starts,) = np.nonzero(env.initial_state_distrib > 0)
    tables = np.array([len(starts), *starts], np.float64), moves.ravel()
    return Dynamics(reset, observe, step, env.observation_space, env.action_space, tables) if len(starts) else None
