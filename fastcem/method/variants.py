"""Changes to single steps of the method on whole episodes."""

from dataclasses import replace

import torch
from torch import Tensor

from fastcem.episodes.buffer import EpisodeBuffer, ragged_range
from fastcem.method.elites import Percentiles, Totals, own_elites, select_elites
from fastcem.method.sampler import Rollouts
from fastcem.method.state import Kept, TrainState
from fastcem.method.steps import Loss, Steps
from fastcem.policy.heads import masked
from fastcem.system.small_ops import as_tensor

_STEP_FIELDS = ("observations", "actions", "masks")


class KeepingElites(Steps):
    """Step 3: the best episodes of earlier batches compete in this one. It trains one run at a time."""

    def returns_of(self, state: TrainState, episodes: Rollouts) -> Tensor:
        assert state.kept
        return torch.cat([super().returns_of(state, episodes).float(), state.kept.returns], 1)

    def select(self, state: TrainState, returns: Tensor) -> tuple[Tensor, Tensor]:
        if self.own_selection:
            return own_elites(self.own_selection, returns)
        count, percentile = returns.shape[1], state.constants.hyperparameters.percentile.tolist()
        percentiles = Percentiles.of(percentile, count, returns.device)
        return select_elites(returns, *percentiles, group_size=count, keep_worst=self._method.keep_worst)

    def _cross_entropy(
        self, state: TrainState, episodes: Rollouts, elite: Tensor, weights: Tensor
    ) -> tuple[Tensor, Loss]:
        assert state.kept
        fresh, kept = elite.tensor_split([episodes.share.total], 1)
        gradient, loss = super()._cross_entropy(state, episodes, fresh.contiguous(), weights)
        if not kept.any():
            return gradient, loss
        buffer = self._as_buffer(state.kept, episodes.buffer)
        summed, kept_gradient = self._backend.cross_entropy(weights, buffer, kept)
        elite_steps, elites = as_tensor(loss.totals.elite_steps) + (buffer.lengths * kept).sum(1), elite.sum(1)
        return gradient + kept_gradient, Loss(
            loss.summed + summed, loss.totals._replace(elite_steps=elite_steps, elites=elites)
        )

    def imitate(self, state: TrainState, episodes: Rollouts, elite: Tensor) -> tuple[TrainState, Loss]:
        assert state.kept
        returns, total = self.returns_of(state, episodes), episodes.share.total
        best = returns[0].argsort(descending=True, stable=True)[: self._method.keep_elites]  # a tie goes to the newer
        best = best[elite[0, best]]
        is_best = torch.zeros_like(elite[0]).index_fill_(0, best, True)[:total]
        fresh = torch.cat([each.float() for each in episodes.steps(*_STEP_FIELDS, chosen=is_best)], 1)
        steps = torch.cat([fresh, state.kept.steps.view(-1, fresh.shape[1])])
        lengths = torch.cat([episodes.lengths * is_best, state.kept.lengths.long()], 1)[0]
        rows = ragged_range((lengths.cumsum(0) - lengths)[best], lengths[best])
        state, loss = super().imitate(state, episodes, elite)
        return state._replace(
            kept=Kept(steps.index_select(0, rows).view(1, -1), lengths[None, best].float(), returns[:, best])
        ), loss

    @staticmethod
    def _as_buffer(kept: Kept, like: EpisodeBuffer) -> EpisodeBuffer:
        layout, lengths = like.layout._replace(time_major=False), kept.lengths.long()
        columns = kept.steps.view(1, int(lengths.sum()), -1).split([layout.columns, layout.parts, layout.masks], 2)
        steps = {
            name: each.to(getattr(like, name).dtype).contiguous()
            for name, each in zip(_STEP_FIELDS, columns, strict=True)
        }
        return replace(like, **steps, starts=lengths.cumsum(1) - lengths, lengths=lengths, layout=layout)


class Tabular(Steps):
    """Step 4 in closed form: the elites' action frequencies have the least cross-entropy. One run at a time."""

    def imitate(self, state: TrainState, episodes: Rollouts, elite: Tensor) -> tuple[TrainState, Loss]:
        states, choices = self._model.sizes
        observations, actions, masks = episodes.steps(*_STEP_FIELDS, chosen=elite[0])
        visited, taken = observations[:, 0].nan_to_num().long(), actions[:, 0].long()
        counts = (visited * choices + taken).bincount(minlength=states * choices).view(states, choices)
        logits = self._model.function(state.policy[0])(torch.arange(states, device=counts.device)[:, None])
        if masks.shape[1]:
            summed_loss = torch.nn.functional.cross_entropy(masked(logits[visited], masks), taken, reduction="sum")
        else:
            summed_loss = -(counts * logits.log_softmax(1)).sum()

        visits, before = counts.sum(1, keepdim=True), logits.softmax(1)
        frequencies = torch.where(visits > 0, counts / visits, before)  # a state that no elite visited stays as it is
        table = before.lerp(frequencies.float(), state.constants.learning_rates).clamp(min=1e-20).log()
        weights = torch.cat([table.flatten(), table.new_zeros(choices)])[None]  # its biases stay 0
        totals = Totals(episodes.returns.sum(1), episodes.lengths.sum(1), counts.sum()[None], elite.sum(1))
        return state._replace(adam=state.adam._replace(weights=weights), policy=weights), Loss(
            summed_loss[None], totals
        )
