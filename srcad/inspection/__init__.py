"""Looking inside a gradient function: its source, a report on it, and a standalone module."""
