"""Gathers all that cells need on a host without a network."""
