"""Turns the records of a debugger dump into rows."""
