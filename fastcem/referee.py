"""Decides when to evaluate and when to stop."""

from typing import Literal, NamedTuple

from torch import Tensor

from fastcem.evaluation import Evaluation, Evaluator
from fastcem.plan import Plan
from fastcem.progress import Progress

StopReason = Literal["solved", "max_iterations", "total_timesteps", "max_seconds", "interrupted", "failed"]

# A routine evaluation waits for this many iterations, and until training has taken this many steps for
# each of evaluation's.
_ROUTINE_GAP = 10
_TRAINING_STEPS_PER_EVAL_STEP = 12


class Verdict(NamedTuple):
    stop_reason: StopReason | None
    evaluation: Evaluation | None
    budget_spent: float  # the share of the budget that is nearest its end


class Referee:
    def __init__(self, plan: Plan, evaluator: Evaluator) -> None:
        self._config, self._method, self._target = plan.config, plan.method, plan.target
        self._evaluator = evaluator
        self._evaluated_at = 0
        self._hopeful_gap = 1

    def judge(self, progress: Progress, weights: Tensor, seconds: float) -> Verdict:
        if progress.iterations == 0:
            return Verdict(None, None, 0)
        spent, budget = self._nearest_budget(progress, seconds)
        out_of_budget, on_batch = spent >= 1, self._method.stop_on == "batch"
        promising = self._reaches_target(progress.reward_mean)
        if on_batch and promising:
            return Verdict("solved", None, spent)

        evaluation = None
        if out_of_budget or self._evaluation_is_due(progress, promising):
            evaluation = self._evaluator.evaluate(weights)
            self._evaluated_at = progress.iterations
            if not on_batch and self._reaches_target(evaluation.lower_bound):
                return Verdict("solved", evaluation, spent)
            # Looks that hope prompts get rarer, so that their share of a long run vanishes.
            self._hopeful_gap *= 2 if promising else 1
        return Verdict(budget if out_of_budget else None, evaluation, spent)

    def _reaches_target(self, value: float) -> bool:
        return self._target is not None and value >= self._target

    def _nearest_budget(self, progress: Progress, seconds: float) -> tuple[float, StopReason]:
        budgets: list[tuple[float, float | None, StopReason]] = [
            (progress.iterations, self._config.iteration_budget, "max_iterations"),
            (progress.env_steps, self._config.total_timesteps, "total_timesteps"),
            (seconds, self._config.max_seconds, "max_seconds"),
        ]
        return max((used / limit, name) for used, limit, name in budgets if limit)

    def _evaluation_is_due(self, progress: Progress, promising: bool) -> bool:
        if self._config.eval_every:
            return progress.iterations % self._config.eval_every == 0
        gap = progress.iterations - self._evaluated_at
        eval_steps = self._evaluator.steps + self._evaluator.most_steps
        affordable = eval_steps * _TRAINING_STEPS_PER_EVAL_STEP <= progress.env_steps
        return (promising and gap >= self._hopeful_gap) or (affordable and gap >= _ROUTINE_GAP)
