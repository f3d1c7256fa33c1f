"""What the registry knows of solvers. Their derivatives are found in `srcad.solvers`."""
