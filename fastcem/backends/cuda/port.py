"""Makes Triton functions of traced sources."""

import math
from functools import cache
from typing import Any

import triton
import triton.language as tl

from fastcem.backends import traced
from fastcem.backends.cuda import xp
from fastcem.tracing.streams import TO_CHANCE
from fastcem.tracing.symbols import define


@cache
def ported(source: str) -> Any:
    constants = {"nan": tl.constexpr(math.nan), "inf": tl.constexpr(math.inf)}  # the only globals that it may read
    calls = {} if source == TO_CHANCE else {"to_chance": ported(TO_CHANCE)}
    return triton.jit(define(source, tl=tl, xp=xp, abs=xp.absolute, **constants, **calls))


open_stream, action_chance, action_noise, gaussian_step = map(ported, traced.SOURCES)
