"""Add edges that steady the least stable nodes."""
