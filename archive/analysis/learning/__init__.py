"""How a model learns: the health of its layers, step by step."""
