"""RunMetadata and its StepStats."""
