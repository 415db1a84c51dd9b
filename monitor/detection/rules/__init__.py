"""The alert rules that the engine applies to each day, one per module."""
