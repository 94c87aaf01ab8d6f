"""Driving a run: the driver, leases, recorded calls and retries."""
