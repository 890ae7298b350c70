"""Says in words what a concept looks like."""
