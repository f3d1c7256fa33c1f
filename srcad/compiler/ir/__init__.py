"""The intermediate representation: typed, structured, one operation a statement."""
