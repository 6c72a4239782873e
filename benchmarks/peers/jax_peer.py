"""JAX on gymnax, with a whole iteration under jit. Compilation is outside the timed loop.

The rollout stops when every episode has ended, and the loss runs on the elite episodes only, a chunk at a
time. `jax-plain` uses jax.grad, as users do. `jax-tuned` has a gradient derived by hand for 4-128-2 on CartPole.
"""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax

from benchmarks.peers import time_to_target

NOISE = 0.5


def outputs_of(params: Any, obs: Any) -> Any:
    for matrix, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        obs = jax.nn.relu(obs @ matrix + bias)
    return obs @ params[-2] + params[-1]


def sample(outputs: Any, key: Any) -> Any:
    """One output is the mean of a Gaussian."""
    if outputs.shape[1] == 1:
        return jnp.tanh(outputs[:, 0]) + NOISE * jax.random.normal(key, (len(outputs),))
    draw = jax.random.uniform(key, (len(outputs),))
    if outputs.shape[1] == 2:
        return (draw < jax.nn.sigmoid(outputs[:, 1] - outputs[:, 0])).astype(jnp.int32)
    return (jax.nn.softmax(outputs).cumsum(1)[:, :-1] < draw[:, None]).sum(1)


def plain_gradient(params: Any, obs: Any, actions: Any, weights: Any) -> Any:
    def loss(params: Any) -> Any:
        outputs = outputs_of(params, obs)
        if outputs.shape[1] == 1:
            return (jnp.tanh(outputs[:, 0]) - actions) ** 2 @ weights
        return optax.softmax_cross_entropy_with_integer_labels(outputs, actions) @ weights

    return jax.grad(loss)(params)


def tuned_gradient(params: Any, obs: Any, actions: Any, weights: Any) -> Any:
    w1, b1, w2, b2 = params
    head = w2[:, 1] - w2[:, 0]
    pre = obs @ w1 + b1
    delta = (jax.nn.sigmoid(jax.nn.relu(pre) @ head + b2[1] - b2[0]) - actions) * weights
    sums = (jnp.concatenate([obs.T, jnp.ones((1, len(obs)))]) * delta) @ (pre > 0).astype(obs.dtype)
    d_head = (sums[:4] * w1).sum(0) + sums[4] * b1
    return [sums[:4] * head, sums[4] * head, jnp.stack([-d_head, d_head], 1), jnp.stack([-delta.sum(), delta.sum()])]


def rollout(env: Any, options: Any, params: Any, key: Any, episodes: int, unroll: int) -> Any:
    limit, is_real = int(options.max_steps_in_episode), len(params[-1]) == 1
    pays_one = env.name == "CartPole-v1"  # so its return is its length, and needs no sum of its own

    def step(carry: Any) -> Any:
        t, obs, state, alive, lengths, returns, obs_log, action_log = carry
        action = sample(outputs_of(params, obs), jax.random.fold_in(key, t))
        given = action[:, None] * env.action_space(options).high if is_real else action
        next_obs, state, reward, done = jax.vmap(env.step_env, (None, 0, 0, None))(key, state, given, options)[:4]
        totals = lengths + alive, returns if pays_one else returns + alive * reward.reshape(-1)
        logs = obs_log.at[t].set(obs), action_log.at[t].set(action)
        return t + 1, next_obs, state, alive & ~done.reshape(-1), *totals, *logs

    def steps(carry: Any) -> Any:
        """On a GPU, the loop's condition goes to the host, so it pays to ask less often. `unroll` divides the limit."""
        for _ in range(unroll):
            carry = step(carry)
        return carry

    obs, state = jax.vmap(env.reset, (0, None))(jax.random.split(key, episodes), options)
    logs = jnp.zeros((limit, *obs.shape)), jnp.zeros((limit, episodes), jnp.float32 if is_real else jnp.int32)
    carry = (0, obs, state, jnp.ones(episodes, bool), jnp.zeros(episodes, jnp.int32), jnp.zeros(episodes), *logs)
    lengths, returns, *played = jax.lax.while_loop(lambda carry: (carry[0] < limit) & carry[3].any(), steps, carry)[4:]
    return lengths, lengths if pays_one else returns, *played


def train(
    kind: str,
    episodes: int,
    seed: int,
    chunk: int = 16,
    unroll: int = 1,
    env_id: str = "CartPole-v1",
    hidden: tuple[int, ...] = (128,),
) -> Iterator[int]:
    """Compiles, and returns a loop that yields each batch's steps."""
    gradient = {"jax-plain": plain_gradient, "jax-tuned": tuned_gradient}[kind]
    (env, options), adam, chunk = gymnax.make(env_id), optax.adam(0.01), min(max(episodes // 8, 1), chunk)

    @jax.jit
    def iterate(params: Any, adam_state: Any, key: Any) -> Any:
        played, returns, obs_log, action_log = rollout(env, options, params, key, episodes, unroll)
        lengths = jnp.where((returns >= jnp.percentile(returns, 70)) & (returns > returns.min()), played, 0)
        order = jnp.argsort(-lengths)

        def add(index: Any, total: Any) -> Any:
            ids = jax.lax.dynamic_slice(order, (index * chunk,), (chunk,))
            weights = (jnp.arange(len(obs_log))[:, None] < lengths[ids]) / lengths.sum()
            obs = obs_log[:, ids].reshape(-1, obs_log.shape[2])
            return jax.tree.map(jnp.add, total, gradient(params, obs, action_log[:, ids].ravel(), weights.ravel()))

        chunks = ((lengths > 0).sum() + chunk - 1) // chunk
        updates, adam_state = adam.update(
            jax.lax.fori_loop(0, chunks, add, jax.tree.map(jnp.zeros_like, params)), adam_state
        )
        return optax.apply_updates(params, updates), adam_state, played.sum()

    sizes = (*env.observation_space(options).shape, *hidden, env.num_actions)
    shapes = [
        (shape, inputs) for inputs, outputs in itertools.pairwise(sizes) for shape in [(inputs, outputs), (outputs,)]
    ]
    *weight_keys, play_key = jax.random.split(jax.random.key(seed), len(shapes) + 1)
    params = [
        jax.random.uniform(key, shape, minval=-(inputs**-0.5), maxval=inputs**-0.5)
        for key, (shape, inputs) in zip(weight_keys, shapes, strict=True)
    ]
    adam_state = adam.init(params)
    jax.block_until_ready(iterate(params, adam_state, jax.random.fold_in(play_key, 0)))

    def loop(params: Any, adam_state: Any) -> Iterator[int]:
        for iteration in itertools.count(1):
            params, adam_state, steps = iterate(params, adam_state, jax.random.fold_in(play_key, iteration))
            yield int(steps)

    return loop(params, adam_state)


if __name__ == "__main__":
    episodes, seed, chunk, unroll = map(int, sys.argv[2:])
    time_to_target(train(sys.argv[1], episodes, seed, chunk, unroll), episodes)
