"""From a typed function to its derivative, as Python source or machine code."""
