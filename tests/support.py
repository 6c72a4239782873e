import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.distributions import Categorical, Normal

from fastcem import Config, Trainer, load_policy
from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.episodes.interfaces import Request
from fastcem.runs.plan import make_plan

ROOT = Path(__file__).parent.parent


def train(env=None, module=None, **settings):
    return Trainer(Config(**settings), env=env, module=module).run()


def plan_for(env=None, **settings):
    return make_plan(Config(**settings), env)


def new_buffer(plan, runs, episodes):
    return EpisodeBuffer.empty(plan.backend.collector.layout, runs, episodes, plan.backend.device)


def play(plan, weights=None, seeds=(0,), first_serial=0, sticky=0, **options):
    """One batch for each seed, from new networks unless weights are given."""
    seeds = torch.tensor(seeds)
    weights = plan.agent.model.initial_weights(seeds) if weights is None else weights
    weights, seeds = weights.to(plan.backend.device), seeds.to(plan.backend.device)
    buffer = new_buffer(plan, len(seeds), plan.method.episodes)
    plan.backend.collector.play(Request(weights, seeds, 0 * seeds + sticky, first_serial, **options), buffer)
    return weights, buffer


def all_pairs(buffer, run=0):
    return buffer.pairs(run, torch.arange(buffer.lengths.shape[1]))


def constant_policy(plan, outputs):
    weights = torch.zeros(1, plan.agent.model.weight_count)
    plan.agent.model.layers(weights[0])[-1][1].copy_(torch.tensor(outputs))
    return weights


def layers_of(policy):
    return policy.agent.model.layers(policy.weights)


def as_module(layers):
    """The same network from torch.nn's own parts."""
    modules = []
    for matrix, bias in layers:
        linear = torch.nn.Linear(*matrix.shape)
        linear.load_state_dict({"weight": matrix.T, "bias": bias})
        modules += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*modules[:-1])


def flat(module, pick):
    """`pick(parameter)` of each of a module's parameters, in the order of a `Network`'s weights."""
    return torch.cat([pick(parameter).t().flatten() for parameter in module.parameters()])


def autograd_reference(agent, weights, observations, actions):
    """The summed cross-entropy and its gradient, in float64, from torch's own distributions."""
    module, head = as_module(agent.model.layers(weights)).double(), agent.head
    if agent.features.indexed:
        observations = torch.nn.functional.one_hot(observations[:, 0].long(), agent.features.inputs)
    outputs = module(observations.double())
    if head.choices:
        parts = zip(outputs.split(head.choices, 1), actions.T, strict=True)
        loss = -sum(Categorical(logits=logits).log_prob(chosen).sum() for logits, chosen in parts)
    else:
        normal = Normal(head.reach * (outputs / head.reach).tanh(), head.noise)
        loss = (normal.log_prob(normal.mean).detach() - normal.log_prob(actions)).sum()
    loss.backward()
    return loss.item(), flat(module, lambda parameter: parameter.grad)


def assert_right_gradient(plan, weights, buffer):
    """The shortcut at the weights that played, and the general loss at others."""
    elite = torch.arange(buffer.lengths.shape[1], device=weights.device)[None] % 3 != 1
    pairs = [tensor.cpu() for tensor in buffer.pairs(0, elite[0])]
    moved = weights + 0.05 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0)).to(weights.device)
    for cross_entropy, at in ((plan.backend.recorded_cross_entropy, weights), (plan.backend.cross_entropy, moved)):
        expected_loss, expected = autograd_reference(plan.agent, at[0].cpu(), *pairs)
        loss, gradient = cross_entropy(at, buffer, elite)
        assert float(loss) == pytest.approx(expected_loss, rel=2e-5, abs=1e-4)
        torch.testing.assert_close(
            gradient[0].cpu().double(), expected, rtol=0, atol=1e-4 * expected.abs().max() + 1e-5
        )


def read_metrics(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, encoding="utf-8", errors="replace")


def command(*arguments):
    """`fastcem ...` in a new process that can import the tests' environments."""
    return python("-m", "fastcem", *arguments, PYTHONPATH=str(ROOT))


def weights_in(folder, **options):
    return load_policy(folder, **options).weights


def without_seconds(folder):
    return [{**row, "seconds": None} for row in read_metrics(folder)]
