"""The facade that wires definitions, stores, drivers and agents together."""
