"""Plays episodes on copies of an external environment, in this process."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu import acting
from fastcem.backends.cpu.layers import Array, Layers, aligned_zeros
from fastcem.backends.cpu.sampling import Scratch, noise_of
from fastcem.backends.cpu.vector import LANES
from fastcem.backends.packing import Packing
from fastcem.envs.copies import Copies, Indices
from fastcem.envs.infos import Figures, note_figures
from fastcem.envs.trial import Traits
from fastcem.episodes.accumulator import EpisodeAccumulator, Finished
from fastcem.episodes.buffer import Batch, Layout
from fastcem.episodes.interfaces import Request
from fastcem.errors import TrainingError, describe
from fastcem.policy.agent import Agent
from fastcem.policy.network import Network
from fastcem.tracing.streams import open_stream

_CPU = torch.device("cpu")


class Job(NamedTuple):
    request: Request  # of one run, on the CPU
    episodes: range
    keep_steps: bool
    layout: Layout


class Player:
    def __init__(
        self, name: str, agent: Agent, layout: Layout, open_copies: Callable[[int], Copies], most: int, traits: Traits
    ) -> None:
        """It steps `most` copies at once, unless `open_copies` gives another count than it asks for."""
        self._name, self._agent, self._layout = name, agent, layout
        self._open_copies, self._most, self._traits = open_copies, most, traits
        self._opened: dict[bool, Copies] = {}  # by whether they are for training
        self.idle_steps = 0  # that a vector environment spent on finished copies
        # The kernel runs a plain network itself. A table or a module gives it the outputs.
        self._runs_layers = bool((packing := Packing.of(agent)) and packing.has_layers)
        self._packing = packing if packing and self._runs_layers else Packing(Network((1, 1, 2)), 1)
        self._sizes = np.array(self._packing.network.sizes)
        self._choices, self._no_outputs = np.array(agent.head.choices, np.int64), np.zeros((0, 0), np.float32)

    @cached_property
    def _memory(self) -> tuple[Layers, Scratch, Array]:
        """Taken at first use, after a network that cannot fit has been refused."""
        scratch = Scratch.zeros(self._agent, runs_layers=self._runs_layers)
        return Layers.zeros(self._packing), scratch, aligned_zeros(2, LANES, dtype=np.int64)

    def load_kernels(self) -> None:
        nothing = torch.zeros(1, dtype=torch.int64, device=_CPU)
        request = Request(
            torch.zeros(1, self._agent.model.weight_count, dtype=torch.float32, device=_CPU), nothing, nothing, 0
        )
        accumulator, none = EpisodeAccumulator(self._layout, 0, _CPU, keep_steps=False), np.zeros(0, np.int64)
        held = Batch(*(tensor.numpy() for tensor in accumulator.held))
        self._actor(request, accumulator, held, self._no_outputs, np.zeros((0, 0), bool), self._no_outputs)(none)
        acting.settle(none, np.zeros(0), np.zeros(0, bool), np.zeros(0, bool), held, 1.0, 1)

    def play(self, job: Job, between_steps: Callable[[], None]) -> Iterator[Finished | Figures]:
        """The episodes as they finish, and at last the figures from their `info`."""
        request, waiting, time_limit = job.request, np.array(job.episodes, np.int64), job.layout.time_limit
        copies = self._open(job)
        usable = 1 if self._traits.keeps_history and not job.keep_steps else copies.count
        figures: Figures = {}
        accumulator = EpisodeAccumulator(job.layout, copies.count, _CPU, keep_steps=job.keep_steps)
        held = Batch(*(tensor.numpy() for tensor in accumulator.held))
        act = self._actor(request, accumulator, held, copies.observations, copies.masks, copies.actions)
        first_serials = request.first_serial + waiting - waiting % request.group_size
        seeds = open_stream(request.seeds.numpy(), first_serials)[1] & (2**self._traits.seed_bits - 1)
        used = playing = np.zeros(0, np.int64)
        # Emitting takes as long as many steps, so it waits until a good share of the copies is idle.
        refill_at = usable // 2 if copies.restarts_singly else 0

        def emit(done: Indices) -> Finished:
            for copy in done.tolist():
                note_figures(copies.last_info(copy), figures)
            return accumulator.emit(torch.from_numpy(done))

        while len(waiting) or len(playing):
            if len(waiting) and len(playing) <= refill_at:
                if len(done := np.setdiff1d(used, playing, assume_unique=True)):
                    yield emit(done)
                fresh = np.setdiff1d(np.arange(usable), playing, assume_unique=True)[: len(waiting)]
                accumulator.begin(torch.from_numpy(fresh), torch.from_numpy(waiting[: len(fresh)]))
                self._guarded(copies.reset, fresh, seeds[: len(fresh)])
                if copies.masks.size:
                    self._guarded(copies.check_masks, fresh)
                waiting, seeds = waiting[len(fresh) :], seeds[len(fresh) :]
                playing = np.concatenate([playing, fresh])
                used = playing.copy()
            act(playing)
            self.idle_steps += 0 if copies.restarts_singly else copies.count - len(playing)
            self._guarded(copies.step, playing)
            outcome = copies.rewards, copies.terminated, copies.truncated
            playing = playing[: acting.settle(playing, *outcome, held, request.gamma, time_limit)]
            if copies.masks.size:
                self._guarded(copies.check_masks, playing)
            between_steps()
        yield emit(used)
        yield figures

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()

    def _open(self, job: Job) -> Copies:
        """Evaluation has copies of its own where it can, so that it leaves the state of training's alone."""
        training = job.keep_steps or self._traits.shares_simulator
        starts_afresh = self._traits.keeps_history and not training  # as a plain loop on a new instance would
        count = 1 if starts_afresh else min(self._most, len(job.episodes))
        if (opened := self._opened.get(training)) and (starts_afresh or not opened.suits(count)):
            self._opened.pop(training).close()
        if training not in self._opened:
            self._opened[training] = self._open_copies(
                self._most if self._traits.adds_copies and not starts_afresh else count
            )
        return self._opened[training]

    def _actor(
        self,
        request: Request,
        accumulator: EpisodeAccumulator,
        held: Batch[Array],
        observations: Array,
        masks: Array,
        actions: Array,
    ) -> Callable[[Indices], None]:
        head, weights = self._agent.head, request.weights[0]
        seed, sticky = int(request.seeds[0]), int(request.sticky[0])
        settings = acting.ActingSettings(
            seed, sticky, request.first_serial, request.greedy, noise_of(request, head)[0], head.reach
        )
        before = *self._memory, self._sizes, self._choices, settings
        after = accumulator.episodes.numpy(), held, actions
        if self._runs_layers:
            acting.load_weights(weights.numpy(), self._sizes, self._memory[0])
            return lambda playing: acting.act(*before, playing, observations, masks, self._no_outputs, *after)
        outputs_of: Callable[[Tensor], Tensor] = self._agent.model.function(weights)

        @torch.no_grad()
        def act(playing: Indices) -> None:
            rows = torch.from_numpy(observations[playing])
            outputs = outputs_of(rows).float().contiguous().numpy() if len(rows) else self._no_outputs
            acting.act(*before, playing, observations, masks, outputs, *after)

        return act

    def _guarded(self, method: Callable[..., None], *arguments: Indices) -> None:
        try:
            method(*arguments)
        except (Exception, SystemExit) as error:
            raise TrainingError(f"{self._name} raised {describe(error)}") from error
