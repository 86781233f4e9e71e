"""How figures move over the runs of a series, and where their level changed."""
