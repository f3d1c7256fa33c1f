"""The joint between the tape and the compiler: calls and loops recorded as single steps."""
