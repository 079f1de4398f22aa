"""The exceptions that forevec raises. An embedder stays usable after any of them."""


class Error(RuntimeError):
    """The base exception. Raised directly for runtime failures such as a full disk."""


class InputError(Error, ValueError):
    """An invalid option, instruction, model or file."""


class TextError(InputError):
    """An error in the text at the zero-based `index`."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return f"text {self.index}: {self.problem}"
