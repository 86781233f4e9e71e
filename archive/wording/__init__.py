"""Values as people read and type them, the same on a terminal and in a browser."""
