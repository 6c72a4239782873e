"""The random streams and the Gaussian head, traced for the kernels of every device."""

from fastcem.policy.heads import gaussian_step
from fastcem.tracing.streams import STREAM, action_chance, action_noise, open_stream
from fastcem.tracing.symbols import trace

SOURCES = (
    trace(open_stream, "int", "int"),
    trace(action_chance, STREAM, "int", "int", "int"),
    trace(action_noise, STREAM, "int", "int", "int"),
    trace(gaussian_step, "real", "real", "real", "real"),
)
