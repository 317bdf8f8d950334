"""The package's own errors. Other bad arguments raise `ValueError` or `TypeError`."""


class ScoringError(RuntimeError):
    """The arguments are valid, but no trustworthy score can be given."""


class ConvergenceError(ScoringError):
    """An eigensolver did not reach its tolerance."""

    @classmethod
    def of(cls, stage: str, residual: float, tolerance: float) -> "ConvergenceError":
        return cls(
            f"The {stage} did not converge: its residual is {residual:.2g}, above the tolerance "
            f"of {tolerance:.2g}. Raise `max_iterations` or `tolerance` in `SAGMANConfig`. "
            "If edge weights span many orders of magnitude, narrow their range."
        )


class ConstantOutputError(ScoringError):
    """The model gives every node the same output, so there is nothing to rank."""


class ForwardError(TypeError, RuntimeError):
    """The model failed on the arguments that were chosen for it."""
