"""What a tape holds, and the passes that read it."""
