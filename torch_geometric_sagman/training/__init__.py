"""Train a model to be steady."""
