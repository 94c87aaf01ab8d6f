"""Agents: the reason-and-act loop, tools and models."""
