"""Estimate each prediction's risk from a few passes, by learning from all the others."""
