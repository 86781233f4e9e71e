"""What takes the time and the memory in one run."""
