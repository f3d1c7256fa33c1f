"""The reverse and forward transforms. Both take IR to IR, so they nest."""
