"""The two ways in which an M-step can have no answer."""

from ..kernels import Array


class DegenerateError(ValueError):
    """``problems`` marks which problems of a batch failed. For a single one it is True."""

    def __init__(self, message: str, problems: Array | bool = True) -> None:
        super().__init__(message)
        self.problems = problems


class SingularCovarianceError(DegenerateError):
    pass


class EmptyComponentError(DegenerateError):
    pass
