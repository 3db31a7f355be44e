"""Training of the published depth networks, as self-supervised teachers and as students."""
