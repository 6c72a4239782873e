"""Checks of masks, rewards and noise, for every collector of compiled dynamics."""

import pytest
import torch
from torch.distributions import Categorical

import tests.probes.gates  # noqa: F401 (registers them)
from fastcem.episodes.buffer import Batch, EpisodeBuffer
from fastcem.episodes.interfaces import Request
from tests.support import as_module, constant_policy, flat, plan_for


def play_with_rewards(plan, weights, episodes, **options):
    """The weights and the buffer on the device, and a copy of the buffer on the CPU."""
    device, layout = plan.backend.device, plan.backend.collector.layout._replace(rewards=1)
    weights, seeds = weights.to(device), torch.arange(len(weights)).to(device)
    buffer = EpisodeBuffer.empty(layout, len(weights), episodes, device)
    plan.backend.collector.play(Request(weights, seeds, 0 * seeds, 0, **options), buffer)
    return weights, buffer, EpisodeBuffer(*Batch(*(tensor.cpu() for tensor in buffer.tensors)), layout)


def masked_outputs(agent, module, buffer, rows):
    observations = buffer.observations[0, rows]
    if agent.features.indexed:
        observations = torch.nn.functional.one_hot(observations[:, 0].long(), agent.features.inputs)
    return (module(observations.double()) + buffer.masks[0, rows].double().log()).split(agent.head.choices, 1)


def assert_masks_hold(env_id, episodes, **settings):
    plan = plan_for(env_id=env_id, **settings)
    agent = plan.agent
    usual = agent.model.initial_weights(torch.tensor([1])) / 2
    lopsided = constant_policy(plan, [1e4 * (-1) ** choice for choice in range(agent.head.outputs)])
    for given, greedy in ((lopsided, False), (usual, True), (usual, False)):
        weights, placed, buffer = play_with_rewards(plan, given, episodes, greedy=greedy)
        last_rows = buffer.starts[0] + (buffer.lengths[0] - 1) * buffer.stride
        sound = buffer.masks[0, last_rows, -4:].any(1).bool()
        assert torch.equal(buffer.returns[0].isfinite(), sound) and sound.any() and not sound.all()

        rows, module = buffer.rows(0, sound), as_module(agent.model.layers(given[0])).double()
        actions, parts = buffer.actions[0, rows].long(), masked_outputs(agent, module, buffer, rows)
        chosen = torch.stack([logits.gather(1, actions[:, [part]])[:, 0] for part, logits in enumerate(parts)])
        assert chosen.isfinite().all()
        assert not greedy or torch.equal(actions, torch.stack([logits.argmax(1) for logits in parts], 1))

    paid = actions[:, 0] if env_id == "Gates-v0" else actions[:, 0] + 10 * (actions[:, 1] + 1)
    assert torch.equal(buffer.rewards[0, rows, 0], paid.float())
    if env_id == "TwoGates-v0":
        expected = [
            [sign == 1, 1, 0, *(int(bits) >> bit & 1 for bit in range(4))]
            for bits, sign in buffer.observations[0, rows]
        ]
        assert buffer.masks[0, rows].tolist() == expected
    chances = parts[-1].detach().softmax(1)
    surprise = actions[:, -1].bincount(minlength=4) - chances.sum(0)
    assert (surprise.abs() < 4 * (chances * (1 - chances)).sum(0).sqrt()).all()

    expected = -sum(
        Categorical(logits=logits).log_prob(own).sum() for logits, own in zip(parts, actions.T, strict=True)
    )
    expected.backward()
    placed.losses.nan_to_num_(0, 0, 0)  # of the episodes that are left out
    for cross_entropy in (plan.backend.recorded_cross_entropy, plan.backend.cross_entropy):
        loss, gradient = cross_entropy(weights, placed, sound[None].to(weights.device))
        assert float(loss) == pytest.approx(expected.item(), rel=1e-4)
        torch.testing.assert_close(
            gradient[0].cpu(), flat(module, lambda each: each.grad).float(), rtol=1e-3, atol=2e-3
        )


def assert_rewards_and_truncation_are_kept(**settings):
    """A ladder's rung is its reward, and it terminates at -4."""
    plan = plan_for(env_id="Ladder-v0", max_episode_steps=3, **settings)
    *_, buffer = play_with_rewards(plan, plan.agent.model.initial_weights(torch.arange(2)), 100)
    for run in range(2):
        rows = buffer.rows(run, slice(None))
        rungs = (buffer.observations[run, rows] - 4 + buffer.actions[run, rows] - 1).clamp(-4, 4)
        assert torch.equal(buffer.rewards[run, rows], rungs)
        fell = rungs[buffer.lengths[run].cumsum(0) - 1, 0] == -4
        assert torch.equal(buffer.truncated[run], (~fell).byte())
    assert (fell & (buffer.lengths[1] == 3)).any() and not fell.all()


def assert_each_part_has_its_noise(**settings):
    plan, noise = (
        plan_for(env_id="Drone-v0", noise=0.5, max_episode_steps=1, **settings),
        torch.tensor([[0.1, 2], [1, 0.3]]),
    )
    weights = constant_policy(plan, [0, 0]).repeat(2, 1)
    usual, own = (play_with_rewards(plan, weights, 9, noise=each)[2] for each in (None, noise.to(plan.backend.device)))
    for run in range(2):
        deviations, rows = usual.pairs(run, slice(None))[1] / 0.5, own.rows(run, slice(None))
        torch.testing.assert_close(own.actions[run, rows], deviations * noise[run])
        if own.layout.slopes:
            torch.testing.assert_close(own.slopes[run, rows], -deviations / noise[run])
