"""From a model, or its outputs, to a score for each prediction."""
