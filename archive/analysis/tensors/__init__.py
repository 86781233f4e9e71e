"""What each op produced, in which step, and from which line of code."""
