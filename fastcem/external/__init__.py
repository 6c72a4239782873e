"""Environments that fastcem can only step: Gymnasium's and EnvPool's."""
