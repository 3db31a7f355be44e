"""The stages of a labelling run."""
