"""Tiny dynamics, each of which isolates one way for a back end to go wrong."""
