"""Holds the stub of a pinned project. Every release looks for it at this path in any other."""
