"""Pretraining and fine-tuning of depth networks."""
