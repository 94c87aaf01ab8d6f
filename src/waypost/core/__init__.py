"""What happens next: records, state and scheduling. Pure: no I/O, clock or randomness."""
