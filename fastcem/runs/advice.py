"""What a run says when it does not get where it should: why, and what to try."""

from fastcem.method.restarts import WINDOW
from fastcem.method.state import TrainState
from fastcem.runs.plan import Plan

TIED_FOR_LONG = 20  # iterations


def on_ties(plan: Plan, state: TrainState) -> str:
    tie = "tied within its group" if plan.method.group_size else f"returned {state.progress.reward_mean[0]:g}"
    if state.progress.updates[0] > TIED_FOR_LONG:
        return (
            f"Every episode of the last batch {tie}: the policy has stopped trying other actions. Try another --seed, "
            "a lower --learning-rate, or more --episodes."
        )
    return (
        f"Every episode of the last batch {tie}, so none was elite and there was nothing to learn from, even with "
        "sticky actions. Try more --episodes, a higher --max-episode-steps, or a reward for getting closer."
    )


def on_missing_the_target(plan: Plan, state: TrainState) -> str:
    progress, method = state.progress, plan.method
    if progress.elites[0] == 0:
        return on_ties(plan, state)
    if (gained_at := int(progress.gained_at[0])) + 2 * WINDOW > 0.75 * state.iterations:
        return "It has not stalled, so training on may get there."
    other = "--rank episodes" if method.rank == "steps" else "--rank steps"
    other += ", or --preset tabular" * (plan.agent.features.indexed and not method.is_tabular)
    return (
        f"It has gained little since iteration {gained_at:,}. Check that the target can be reached, and try "
        f"another --seed, a lower --learning-rate, a larger --hidden, {other}."
    )
