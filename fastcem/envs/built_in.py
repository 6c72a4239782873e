"""Gymnasium's environments that have dynamics here. Listing them needs no torch, so this module imports none."""

import gymnasium

# By entry point, so that an id which someone has registered anew is not taken for Gymnasium's.
_FOLDER = "gymnasium.envs.classic_control"
CLASSIC = {
    f"{_FOLDER}.acrobot:AcrobotEnv": "acrobot:DYNAMICS",
    f"{_FOLDER}.cartpole:CartPoleEnv": "cartpole:DYNAMICS",
    f"{_FOLDER}.continuous_mountain_car:Continuous_MountainCarEnv": "mountain_car:CONTINUOUS_DYNAMICS",
    f"{_FOLDER}.mountain_car:MountainCarEnv": "mountain_car:DYNAMICS",
    f"{_FOLDER}.pendulum:PendulumEnv": "pendulum:DYNAMICS",
}
GRIDS = (
    "gymnasium.envs.toy_text.cliffwalking:CliffWalkingEnv",
    "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv",
    "gymnasium.envs.toy_text.taxi:TaxiEnv",
)


def built_in_ids() -> list[str]:
    return [spec.id for spec in gymnasium.registry.values() if spec.entry_point in (*CLASSIC, *GRIDS)]
