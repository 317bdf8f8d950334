"""Plots of results. Each takes optional axes and returns them. Needs the `report` extra."""

from .charts import breakdown, curves, history, manifold, neighborhood, review, scores, spectrum

__all__ = [
    "breakdown",
    "curves",
    "history",
    "manifold",
    "neighborhood",
    "review",
    "scores",
    "spectrum",
]
