"""Targeted attacks, to test how easily chosen predictions can be changed."""

from .fga import fga
from .nettack import nettack
from .result import AttackResult
from .targets import select_targets

__all__ = ["AttackResult", "fga", "nettack", "select_targets"]
