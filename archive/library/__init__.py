"""The Archive class, and each topic's questions."""
