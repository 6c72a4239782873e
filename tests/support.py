import csv
import os
import subprocess
import sys
from pathlib import Path

import torch

from fastcem import Config, Trainer
from fastcem.plan import make_plan

ROOT = Path(__file__).parent.parent


def train(**settings):
    return Trainer(Config(**settings)).run()


def plan_for(**settings):
    return make_plan(Config(**settings))


def play(plan, weights=None, seeds=(0,), first_serial=0, greedy=False):
    """One batch for each seed, from new networks unless weights are given."""
    seeds = torch.tensor(seeds)
    weights = plan.network.initial_weights(seeds) if weights is None else weights
    weights, seeds = weights.to(plan.backend.device), seeds.to(plan.backend.device)
    buffer = plan.new_buffer(len(seeds), plan.method.episodes)
    plan.backend.collector.play(weights, seeds, first_serial, buffer, greedy=greedy)
    return weights, buffer


def all_pairs(buffer, run=0):
    return buffer.pairs(run, torch.arange(buffer.lengths.shape[1]))


def constant_policy(network, logits):
    weights = torch.zeros(1, network.weight_count)
    network.layers(weights[0])[-1][1].copy_(torch.tensor(logits))
    return weights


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


def autograd_reference(network, weights, observations, actions):
    """The mean cross-entropy and its gradient, in float64."""
    module = as_module(network.layers(weights)).double()
    loss = torch.nn.functional.cross_entropy(module(observations.double()), actions)
    loss.backward()
    return loss.item(), flat(module, lambda parameter: parameter.grad)


def read_metrics(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, encoding="utf-8", errors="replace")
