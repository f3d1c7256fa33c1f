"""From a call to compiled code that fits it: guards, variants and stored programs."""
