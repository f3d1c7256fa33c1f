"""From a function object to its general form, and to typed IR."""
