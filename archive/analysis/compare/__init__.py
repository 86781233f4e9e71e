"""What differs between two runs, and whether one is slower."""
