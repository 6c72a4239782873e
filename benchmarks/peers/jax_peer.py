"""JAX on gymnax, with a whole iteration under jit. Compilation is outside the timed loop.

The rollout stops when every episode has ended, and the loss runs on the elite episodes only, a chunk at a
time. `jax-plain` uses jax.grad, as users do. `jax-tuned` has a gradient derived by hand for this network.
"""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax

from benchmarks.peers import TIME_LIMIT, time_to_target

ENV, ENV_PARAMS = gymnax.make("CartPole-v1")


def logits_of(params: Any, obs: Any) -> Any:
    return jax.nn.relu(obs @ params[0] + params[1]) @ params[2] + params[3]


def plain_gradient(params: Any, obs: Any, actions: Any, weights: Any) -> Any:
    def loss(params: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(logits_of(params, obs), actions) @ weights

    return jax.grad(loss)(params)


def tuned_gradient(params: Any, obs: Any, actions: Any, weights: Any) -> Any:
    w1, b1, w2, b2 = params
    head = w2[:, 1] - w2[:, 0]
    pre = obs @ w1 + b1
    delta = (jax.nn.sigmoid(jax.nn.relu(pre) @ head + b2[1] - b2[0]) - actions) * weights
    sums = (jnp.concatenate([obs.T, jnp.ones((1, len(obs)))]) * delta) @ (pre > 0).astype(obs.dtype)
    d_head = (sums[:4] * w1).sum(0) + sums[4] * b1
    return [sums[:4] * head, sums[4] * head, jnp.stack([-d_head, d_head], 1), jnp.stack([-delta.sum(), delta.sum()])]


def rollout(params: Any, key: Any, episodes: int, unroll: int) -> Any:
    def step(carry: Any) -> Any:
        t, obs, state, alive, returns, obs_log, action_log = carry
        logits = logits_of(params, obs)
        draw = jax.random.uniform(jax.random.fold_in(key, t), (episodes,))
        action = (draw < jax.nn.sigmoid(logits[:, 1] - logits[:, 0])).astype(jnp.int32)
        next_obs, state, _, done = jax.vmap(ENV.step_env, (None, 0, 0, None))(key, state, action, ENV_PARAMS)[:4]
        return (
            t + 1,
            next_obs,
            state,
            alive & ~done,
            returns + alive,
            obs_log.at[t].set(obs),
            action_log.at[t].set(action),
        )

    def steps(carry: Any) -> Any:
        """On a GPU, the loop's condition goes to the host, so it pays to ask less often. `unroll` divides the limit."""
        for _ in range(unroll):
            carry = step(carry)
        return carry

    obs, state = jax.vmap(ENV.reset, (0, None))(jax.random.split(key, episodes), ENV_PARAMS)
    logs = jnp.zeros((TIME_LIMIT, episodes, 4)), jnp.zeros((TIME_LIMIT, episodes), jnp.int32)
    carry = (0, obs, state, jnp.ones(episodes, bool), jnp.zeros(episodes, jnp.int32), *logs)
    return jax.lax.while_loop(lambda carry: (carry[0] < TIME_LIMIT) & carry[3].any(), steps, carry)[4:]


def main(kind: str, episodes: int, seed: int, chunk: int, unroll: int) -> None:
    gradient = {"jax-plain": plain_gradient, "jax-tuned": tuned_gradient}[kind]
    adam = optax.adam(0.01)
    chunk = min(max(episodes // 8, 1), chunk)

    @jax.jit
    def iterate(params: Any, adam_state: Any, key: Any) -> Any:
        returns, obs_log, action_log = rollout(params, key, episodes, unroll)
        lengths = jnp.where(returns >= jnp.percentile(returns, 70), returns, 0)
        order = jnp.argsort(-lengths)

        def add(index: Any, total: Any) -> Any:
            ids = jax.lax.dynamic_slice(order, (index * chunk,), (chunk,))
            weights = (jnp.arange(TIME_LIMIT)[:, None] < lengths[ids]) / lengths.sum()
            part = gradient(params, obs_log[:, ids].reshape(-1, 4), action_log[:, ids].ravel(), weights.ravel())
            return jax.tree.map(jnp.add, total, part)

        chunks = ((lengths > 0).sum() + chunk - 1) // chunk
        updates, adam_state = adam.update(
            jax.lax.fori_loop(0, chunks, add, jax.tree.map(jnp.zeros_like, params)), adam_state
        )
        return optax.apply_updates(params, updates), adam_state, returns.sum()

    *weight_keys, play_key = jax.random.split(jax.random.key(seed), 5)
    shapes = [((4, 128), 4), ((128,), 4), ((128, 2), 128), ((2,), 128)]
    params = [
        jax.random.uniform(key, shape, minval=-(inputs**-0.5), maxval=inputs**-0.5)
        for key, (shape, inputs) in zip(weight_keys, shapes, strict=True)
    ]
    adam_state = adam.init(params)
    jax.block_until_ready(iterate(params, adam_state, jax.random.fold_in(play_key, 0)))

    def train(params: Any, adam_state: Any) -> Iterator[int]:
        for iteration in itertools.count(1):
            params, adam_state, steps = iterate(params, adam_state, jax.random.fold_in(play_key, iteration))
            yield int(steps)

    time_to_target(train(params, adam_state), episodes)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
