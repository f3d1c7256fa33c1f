"""What the benchmarks share: isolated processes, checks, tables and the page of figures."""
