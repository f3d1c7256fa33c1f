"""The loop IR: scalars, buffers and explicit loops, between array operations and LLVM."""
