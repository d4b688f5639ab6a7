"""Jobs as Python functions, with a signature and a docstring."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from .job import Job, Results


def as_function(
    job_class: type[Job], run: Callable[[type[Job], dict[str, Any]], Results]
) -> Callable[..., Results]:
    """Return a function that takes the job's parameters as keywords and passes them to `run`."""
    specs = job_class.parameters()
    signature = inspect.Signature(
        [
            inspect.Parameter(
                spec.name.lower(),
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if spec.required else spec.default,
            )
            for spec in specs
        ]
    )

    def function(**values: Any) -> Results:
        return run(job_class, values)

    parameter_help = "\n".join(f"{spec.name.lower()}: {spec.help}" for spec in specs)
    function.__name__ = function.__qualname__ = job_class.id
    returns = "The function returns a dictionary of the results, whose keys are in upper case."
    function.__doc__ = f"{job_class.help}\n\n{parameter_help}\n\n{returns}"
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
