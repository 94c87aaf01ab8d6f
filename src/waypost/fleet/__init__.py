"""Getting due runs to drivers."""
