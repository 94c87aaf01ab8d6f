"""Waypost beside its peers, and beside itself at ten times the size. Start it with `benchmarks/run`."""
