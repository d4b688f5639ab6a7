"""A job: the checked values of one run of an algorithm."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from .errors import Refusal
from .kinds import Destination, Kind, is_unset

Results = dict[str, Any]
"""What a job made, by upper-case name."""

AnyJob = TypeVar("AnyJob", bound="Job")


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    label: str
    help: str
    default: Any = None
    required: bool = False
    advanced: bool = False
    suggested: bool = False
    """An optional output that a new dialog has switched on."""
    name: str = ""

    @property
    def is_output(self) -> bool:
        return isinstance(self.kind, Destination)

    def parse(self, raw: Any) -> Any:
        if is_unset(raw):
            if self.required:
                raise Refusal(f"{self.name} is required.")
            return self.default
        try:
            return self.kind.parse(raw)
        except ValueError as error:
            raise Refusal(f"{self.name} {error}.") from None


def parameter(kind: Kind, label: str, help: str, **options: Any) -> Any:
    """A field of a job. `options` are the other fields of `Parameter`."""
    spec = Parameter(kind, label, help, **options)
    return dataclasses.field(default=spec.default, metadata={"parameter": spec})


@dataclass(frozen=True)
class ExtraResult:
    """A result for which the user names no destination, such as the list of members' files."""

    name: str
    kind: Kind
    label: str


@dataclass(frozen=True)
class Job:
    id: ClassVar[str]
    title: ClassVar[str]
    help: ClassVar[str]
    example: ClassVar[str]
    extra_results: ClassVar[tuple[ExtraResult, ...]] = ()
    advanced: ClassVar[tuple[str, ...]] = ()
    """Inherited parameters that are rare in this job."""

    def __post_init__(self) -> None:
        for spec in self.parameters():
            field = spec.name.lower()
            object.__setattr__(self, field, spec.parse(getattr(self, field)))
        self.check()

    def check(self) -> None:
        """Refuse values that do not go together."""

    @classmethod
    def parameters(cls) -> list[Parameter]:
        """The inputs, then the outputs; the required ones first."""
        specs = [
            dataclasses.replace(field.metadata["parameter"], name=field.name.upper())
            for field in dataclasses.fields(cls)
        ]
        specs = [
            dataclasses.replace(s, advanced=s.advanced or s.name in cls.advanced) for s in specs
        ]
        return sorted(specs, key=lambda spec: (spec.is_output, not spec.required))

    @classmethod
    def from_values(cls: type[AnyJob], values: Mapping[str, Any]) -> AnyJob:
        """The job for raw values by parameter name, in either letter case."""
        cls.check_names(values)
        return cls(**{name.lower(): value for name, value in values.items()})

    @classmethod
    def check_names(cls, given: Iterable[str]) -> None:
        names = [spec.name for spec in cls.parameters()]
        for name in given:
            if name.lower() not in map(str.lower, names):
                raise Refusal(f"{cls.id} has no parameter {name}; it has {', '.join(names)}.")

    def values(self) -> dict[str, Any]:
        """The values that are set, by parameter name."""
        pairs = ((spec.name, getattr(self, spec.name.lower())) for spec in self.parameters())
        return {name: value for name, value in pairs if value is not None}
