"""The errors that users see."""


class Refusal(Exception):
    """A job cannot be done. The message names the file, the cause and the remedy."""


class ImpossibleOutput(Refusal):
    """One output cannot be made from these inputs. The job could run without it."""

    def __init__(self, name: str, cause: str, remedy: str) -> None:
        super().__init__(name, cause, remedy)
        self.name, self.cause, self.remedy = name, cause, remedy

    def __str__(self) -> str:
        return f"{self.name} cannot be made, because {self.cause}; {self.remedy}."
