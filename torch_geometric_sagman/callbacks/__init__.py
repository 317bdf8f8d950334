"""The Lightning callback."""

from .callback import SAGMANCallback

__all__ = ["SAGMANCallback"]
