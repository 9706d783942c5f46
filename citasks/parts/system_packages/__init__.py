"""Sees to it that the host has the packages that apt, brew or choco must provide."""
