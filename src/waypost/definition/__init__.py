"""The workflow as data."""
