"""The HTML report. Needs the `report` extra."""

from .page import write_report

__all__ = ["write_report"]
