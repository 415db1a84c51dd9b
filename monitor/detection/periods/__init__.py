"""Pooled metrics and tests per week, month or quarter."""
