"""Run-time control of the nodes: lifecycle, pause, live parameters and clearing."""
