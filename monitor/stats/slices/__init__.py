"""Finds the slices of rows, defined by one or two conditions on columns, that rank worse."""
