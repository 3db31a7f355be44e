"""Settings of the training commands and the studies."""
