"""Remembers runs, and so tells new failures from old ones, flaky tests and changed packages."""
