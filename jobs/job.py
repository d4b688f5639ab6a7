"""A job holds the checked parameter values for one run of an algorithm."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from .errors import Refusal
from .kinds import Destination, Kind, is_unset

Results = dict[str, Any]
"""The results of a job. Each key is the name of an output, in upper case."""

AnyJob = TypeVar("AnyJob", bound="Job")


@dataclass(frozen=True)
class Parameter:
    """The declaration of one input or output of a job."""

    kind: Kind
    label: str
    help: str
    default: Any = None
    required: bool = False
    advanced: bool = False
    suggested: bool = False
    """Whether this optional output is switched on when a new dialog opens."""
    name: str = ""
    """The id, such as TILE_SIZE. `Job.parameters` fills it in from the name of the field."""

    @property
    def is_output(self) -> bool:
        return isinstance(self.kind, Destination)

    def parse(self, raw: Any) -> Any:
        """Return the checked value, or the default if the raw value is unset."""
        if is_unset(raw):
            if self.required:
                raise Refusal(f"{self.name} is required.")
            return self.default
        try:
            return self.kind.parse(raw)
        except ValueError as error:
            raise Refusal(f"{self.name} {error}.") from None


def parameter(kind: Kind, label: str, help: str, **options: Any) -> Any:
    """Declare a field of a job's dataclass. `options` are the other fields of `Parameter`."""
    spec = Parameter(kind, label, help, **options)
    return dataclasses.field(default=spec.default, metadata={"parameter": spec})


def reworded(base: type[Job], name: str, **changes: Any) -> Any:
    """Declare a field like that of a base class, but for these fields of its `Parameter`."""
    [field] = [own for own in dataclasses.fields(base) if own.name == name]
    spec = dataclasses.replace(field.metadata["parameter"], **changes)
    return dataclasses.field(default=spec.default, metadata={"parameter": spec})


@dataclass(frozen=True)
class ExtraResult:
    """A result for which the user names no destination, such as the list of members' files."""

    name: str
    kind: Kind
    label: str


@dataclass(frozen=True)
class Job:
    """The base class of all jobs. A subclass declares each of its fields with `parameter`.

    The constructor takes raw values. It parses and checks them, and raises `Refusal` for a bad one.
    """

    id: ClassVar[str]
    title: ClassVar[str]
    help: ClassVar[str]
    example: ClassVar[str]
    extra_results: ClassVar[tuple[ExtraResult, ...]] = ()
    advanced: ClassVar[tuple[str, ...]] = ()
    """The ids of inherited parameters that this job rarely needs, and so marks as advanced."""

    def __post_init__(self) -> None:
        for spec in self.parameters():
            field = spec.name.lower()
            object.__setattr__(self, field, spec.parse(getattr(self, field)))
        self.check()

    def check(self) -> None:
        """Refuse values that do not go together."""

    @classmethod
    def parameters(cls) -> list[Parameter]:
        """Return the inputs and then the outputs, each with the required ones first."""
        specs = [
            dataclasses.replace(field.metadata["parameter"], name=field.name.upper())
            for field in dataclasses.fields(cls)
        ]
        specs = [
            dataclasses.replace(spec, advanced=spec.advanced or spec.name in cls.advanced)
            for spec in specs
        ]
        return sorted(specs, key=lambda spec: (spec.is_output, not spec.required))

    @classmethod
    def from_values(cls: type[AnyJob], values: Mapping[str, Any]) -> AnyJob:
        """Make a job from raw values. The keys are parameter names, in upper or lower case."""
        cls.check_names(values)
        return cls(**{name.lower(): value for name, value in values.items()})

    @classmethod
    def check_names(cls, given: Iterable[str]) -> None:
        """Refuse any name that is not a parameter of this job."""
        names = [spec.name for spec in cls.parameters()]
        for name in given:
            if name.lower() not in map(str.lower, names):
                raise Refusal(f"{cls.id} has no parameter {name}; it has {', '.join(names)}.")

    def values(self) -> dict[str, Any]:
        """Return the values that are not None, by parameter name in upper case."""
        pairs = ((spec.name, getattr(self, spec.name.lower())) for spec in self.parameters())
        return {name: value for name, value in pairs if value is not None}
