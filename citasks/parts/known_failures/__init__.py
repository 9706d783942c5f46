"""Lets listed tests fail until a date."""
