"""The kinds of output, and how to tell which a model gives."""
