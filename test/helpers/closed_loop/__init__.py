"""A simulated robot that plans and drives on the outputs of a live pipeline."""
