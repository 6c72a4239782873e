"""The built-in dynamics, users' own environments, and the lookup from an id to a task."""
