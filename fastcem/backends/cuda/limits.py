"""Dynamics that the CUDA kernels cannot play well. This imports no Triton."""

import re

from fastcem.envs.dynamics import Dynamics
from fastcem.policy.features import Features
from fastcem.policy.heads import head_for
from fastcem.tracing.streams import TO_CHANCE

# Triton's time to compile grows faster than the square of these, and is up to ten seconds here.
_MOST_NUMBERS, _MOST_OPERATIONS = 288, 2600
_WHOLE_NUMBER_STEP = re.compile(r".*(?:xp\.remainder|xp\.floor_divide|==|!=).*")
_CONSTANT = re.compile(r"\((-?\d[\d.e+]*)\)")


def why_unfit(dynamics: Dynamics) -> str | None:
    source = "".join(dynamics.sources)
    numbers = Features(dynamics.observation_space).columns + head_for(dynamics.action_space, 1).parts
    operations = dynamics.size + source.count("to_chance(") * TO_CHANCE.count(" = ")  # Triton inlines each draw
    if numbers > _MOST_NUMBERS or operations > _MOST_OPERATIONS:
        return "dynamics of this size would take too long to compile"
    for constant in map(float, _CONSTANT.findall("".join(_WHOLE_NUMBER_STEP.findall(source)))):
        if abs(constant) > 2**24:
            return f"the dynamics count up to {constant:,.0f}, and its float32 has whole numbers only up to 2^24"
    return None
