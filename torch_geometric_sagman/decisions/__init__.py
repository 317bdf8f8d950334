"""From scores to decisions: what to review, why it is fragile, and whether to ship."""
