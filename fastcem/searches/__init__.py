"""Searches for constructions: an episode chooses an object's symbols, and only the finished object is scored."""
