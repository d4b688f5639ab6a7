"""Jobs as Python functions, with a signature and a docstring."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from .job import Job, Results


def as_function(
    kind: type[Job], run: Callable[[type[Job], dict[str, Any]], Results]
) -> Callable[..., Results]:
    specs = kind.parameters()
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
        return run(kind, values)

    lines = "\n".join(f"{spec.name.lower()}: {spec.help}" for spec in specs)
    function.__name__ = function.__qualname__ = kind.id
    function.__doc__ = f"{kind.help}\n\n{lines}\n\nReturns what was made, by upper-case name."
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
