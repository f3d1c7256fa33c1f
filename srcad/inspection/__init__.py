"""Looking inside a gradient function: its source, a report on it, and a module that stands alone."""
