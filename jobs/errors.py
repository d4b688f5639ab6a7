"""The errors that users see."""


class Refusal(Exception):
    """A job cannot be done. The message names the file, the cause and the remedy."""


class ImpossibleOutput(Refusal):
    """One output cannot be made from these inputs, but the job could run without it.

    `name` is the id of the output's parameter. `cause` and `remedy` are clauses of the message.
    """

    def __init__(self, name: str, cause: str, remedy: str) -> None:
        super().__init__(name, cause, remedy)
        self.name = name
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.name} cannot be made, because {self.cause}; {self.remedy}."
