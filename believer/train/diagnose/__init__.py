"""Measuring each phase's result, and saying which fell short."""
