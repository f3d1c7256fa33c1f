"""The tape: any Python, recorded as it runs, with derivatives that belong to objects."""
