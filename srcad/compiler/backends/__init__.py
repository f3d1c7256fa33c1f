"""From the IR to code that runs."""
