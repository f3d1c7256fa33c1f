"""From the array IR to the loop IR, one module per family of operations."""
