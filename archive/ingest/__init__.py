"""Files to rows: discovery, identity, batches and checkpoints. It records facts, and judges nothing."""
