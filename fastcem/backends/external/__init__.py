"""Gymnasium's and EnvPool's environments, in this process and in workers."""
