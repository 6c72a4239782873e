"""What a user would pick instead: Stable-Baselines3's PPO, timed until its greedy policy reaches a return.

usage: ppo_peer.py ENV_ID TARGET SEED MAX_SECONDS

It prints one line of JSON. Evaluations (100 episodes, or 40,000 steps if that is more) are not counted in its seconds.
The lunar landers take RL Zoo's settings, and other tasks OTHER on 8 normalised copies. An environment with
`action_masks` gets MaskablePPO. It runs on one thread.
"""

import json
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

LANDER: dict[str, Any] = dict(n_steps=1024, batch_size=64, n_epochs=4, gamma=0.999, gae_lambda=0.98, ent_coef=0.01)
OTHER: dict[str, Any] = dict(n_steps=256, batch_size=256, learning_rate=1e-3)


def make(env_id: str) -> gym.Env[Any, Any]:
    env = gym.make(env_id)  # Stable-Baselines3 takes no Tuple observations
    return gym.wrappers.FlattenObservation(env) if isinstance(env.observation_space, gym.spaces.Tuple) else env


def main(env_id: str, target: float, seed: int, max_seconds: float) -> None:
    torch.set_num_threads(1)
    is_lander, probe = "Lander" in env_id, make(env_id)
    masked = hasattr(probe.unwrapped, "action_masks")
    envs, judged = (make_vec_env(lambda: make(env_id), n, seed=seed + n) for n in (16 if is_lander else 8, 20))
    if not is_lander:
        scaled = isinstance(probe.observation_space, gym.spaces.Box)
        envs, judged = VecNormalize(envs, norm_obs=scaled), VecNormalize(judged, norm_obs=scaled, training=False)
    kind = "MultiInputPolicy" if isinstance(probe.observation_space, gym.spaces.Dict) else "MlpPolicy"
    model = (MaskablePPO if masked else PPO)(kind, envs, seed=seed, **(LANDER if is_lander else OTHER))
    evaluate = evaluate_masked if masked else evaluate_policy
    seconds, mean, reached = 0.0, float("-inf"), False
    while seconds < max_seconds and not reached:
        began = time.perf_counter()
        model.learn(max(4096, model.num_timesteps // 10), reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        sync_envs_normalization(envs, judged)
        returns, lengths = evaluate(model, judged, 20, return_episode_rewards=True)
        if (mean := np.mean(returns)) + np.std(returns) / 20**0.5 >= target:
            mean = evaluate(model, judged, max(100, int(40_000 / np.mean(lengths))))[0]
            reached = mean >= target
    print(json.dumps(dict(reached=bool(reached), seconds=seconds, steps=model.num_timesteps, mean_return=float(mean))))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
