"""From a function and its arguments to callable code: the passes in order, and the guards."""
