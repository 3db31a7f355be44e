"""Infrastructure of the nodes: inputs, the worker thread, parameters and diagnostics."""
