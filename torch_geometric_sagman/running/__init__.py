"""Run a user's model as it was trained, and leave no trace on it."""
