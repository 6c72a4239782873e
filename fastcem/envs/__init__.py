"""The built-in dynamics, users' own, and the lookup from an id to a task."""
