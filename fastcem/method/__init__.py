"""The steps of the cross-entropy method, its state, and when it stops."""
