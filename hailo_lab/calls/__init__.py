"""Exact work on the values of a call: numbers, units, clock times and comparisons."""
