"""The relocalisation state machine, and the detectors that produce its events."""
