"""Files to rows: discovery, identity, batches and checkpoints. It judges nothing."""
