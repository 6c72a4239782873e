"""The worked examples of dynamics, a step at a time against their plain Python versions."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

import examples.boat
import examples.snake  # noqa: F401 (they register themselves)
import fastcem
from examples.plain_envs import Boat, Snake
from fastcem import InputError
from fastcem.backends.cuda.limits import why_unfit
from tests.support import plan_for, train


def place(cell):
    return complex(cell % 10, cell // 10)


@pytest.mark.parametrize("walls", [True, False])
def test_the_snake_moves_as_the_plain_one(walls):
    env, plain, longest = gymnasium.make("Snake-v0", walls=walls).unwrapped, Snake(walls), 0
    for seed in range(3):
        (observation, _), _, terminated = env.reset(seed=seed), plain.reset(), False
        plain.direction, plain.apple = 1j ** int(env.state[1] - 1), place(env.state[3])
        while not terminated:
            assert observation.tolist() == plain.observe().tolist() and plain.apple not in plain.body
            appeal = np.array([-observation[4], observation[3], observation[4]]) - 3 * observation[:3]
            turn = 0 if len(plain.body) > 8 + 8 * seed and walls else int(appeal.argmax()) - 1
            observation, reward, terminated, *_ = env.step(turn)
            assert (reward, terminated) == plain.step(turn)[1:3]
            if reward:  # where the next apple falls is luck
                plain.apple = place(env.state[3])
            assert terminated or {place(cell) for cell in np.flatnonzero(env.state[4:])} == set(plain.body)
        longest = max(longest, len(plain.body))
    assert longest > 15


@pytest.mark.parametrize("options", [{}, {"drag": 0.6, "current": -0.1}])
def test_the_boat_moves_as_the_plain_one(options):
    env, plain, moorings = gymnasium.make("Boat-v0", **options).unwrapped, Boat(**options), 0
    env.reset(seed=0), env.action_space.seed(0)
    for state in np.random.default_rng(0).uniform(-1, 1, (300, 4)) * [1.5, 1.5, 9, 2]:
        env.state = plain.x, plain.y, plain.heading, plain.speed = tuple(state)
        action = env.action_space.sample()
        ours, theirs = env.step(action), plain.step(action)
        np.testing.assert_allclose([*ours[0], *ours[1:3]], [*theirs[0], *theirs[1:3]], atol=1e-6)
        moorings += ours[2]
    assert moorings > 3


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(("env_id", "plain"), [("Snake-v0", "PlainSnake-v0"), ("Boat-v0", "PlainBoat-v0")])
def test_default_flags_solve_it_and_the_policy_holds_in_the_plain_version_and_is_filmed(env_id, plain):
    check_env(gymnasium.make(env_id).unwrapped)
    assert why_unfit(gymnasium.spec(env_id).entry_point.dynamics) is None
    summary = train(env_id=env_id, quiet=True)
    assert summary.solved

    env, policy, returns = gymnasium.make(plain), fastcem.load_policy(summary.run_dir), np.zeros(30)
    for seed in range(len(returns)):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            returns[seed], over = returns[seed] + reward, terminated or truncated
    assert returns.mean() + 3 * returns.std() / len(returns) ** 0.5 > env.spec.reward_threshold

    with Image.open(fastcem.video(summary.run_dir, episodes=1)) as video:
        assert video.size == (240, 240) and video.n_frames > 5


def test_video_says_what_dynamics_need_to_be_drawn():
    with pytest.raises(
        InputError, match=r"^These dynamics cannot be drawn. Give fastcem.register a `render` function.$"
    ):
        fastcem.video(train(env_id="Ladder-v0", backend="torch", max_iterations=1, quiet=True).run_dir)


def test_parameters_reach_the_compiled_dynamics_and_void_the_target():
    stock, changed = (plan_for(env_id="Boat-v0", env_kwargs={"current": current}) for current in (0.2, 0.4))
    assert (stock.backend.name, stock.target, stock.task.played_by.options) == ("fused", 6, {})
    assert (changed.backend.name, changed.target, changed.task.played_by.options) == ("fused", None, {"current": 0.4})
