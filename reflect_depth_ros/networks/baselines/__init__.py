"""Published self-supervised depth networks."""
