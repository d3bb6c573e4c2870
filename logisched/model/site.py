"""logisched.toml: the one source for submission, policy, alerts and simulation."""

import inspect
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError, field_validator, model_validator

from logisched.model.base import Settings, explain
from logisched.model.classes import BUILT_IN, RESOLVED, JobClass, Word
from logisched.model.connection import Connection
from logisched.model.control import ControlSettings
from logisched.model.costs import Costs
from logisched.model.errors import ConfigError, InputError
from logisched.model.monitoring import MonitorSettings
from logisched.model.policy import Policy

C = TypeVar("C", bound=JobClass)
DEFAULT_CLUSTER = "default"


class Site(Settings):
    """A site's config. Every part has a default, so an empty file is valid."""

    version: Literal[1] = 1
    cluster: Connection | None = None
    clusters: dict[Word, Connection] = {}
    default_cluster: str | None = None
    classes: dict[Word, dict[str, Any]] = {}  # job-class fields, and `base` for a new class
    policy: Policy = Field(default_factory=Policy)
    costs: Costs = Field(default_factory=Costs)
    monitor: MonitorSettings = Field(default_factory=MonitorSettings)
    control: ControlSettings = Field(default_factory=ControlSettings)

    @field_validator("classes")
    @classmethod
    def _names_have_no_case(cls, classes: dict[str, Any]) -> dict[str, Any]:
        if len(lowered := {name.lower(): table for name, table in classes.items()}) < len(classes):
            raise ValueError("two classes differ only in letter case")
        return lowered

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.default_cluster and self.default_cluster not in self.clusters:
            raise ValueError(f"default_cluster: there is no [clusters.{self.default_cluster}]")
        for name in self.classes:
            self.job_class(name)
        return self

    @property
    def has_several_clusters(self) -> bool:
        """Whether ids and files must say which cluster they belong to."""
        return len(self.clusters) + bool(self.cluster) > 1

    def cluster_name(self, name: str | None = None) -> str:
        """The cluster that a name means, or that is meant when none is named."""
        if name is None and not self.default_cluster and not self.cluster and self.clusters:
            return next(iter(self.clusters))
        name = name or self.default_cluster or DEFAULT_CLUSTER
        if name != DEFAULT_CLUSTER and name not in self.clusters:
            known = ", ".join(self.clusters) or "none"
            raise ConfigError(f"There is no [clusters.{name}] in the config. It names: {known}")
        return name

    def connection(self, name: str | None = None) -> Connection:
        """How to reach a cluster."""
        return self.clusters.get(self.cluster_name(name)) or self.cluster or Connection()

    def on(self, cluster: str | None) -> "Site":
        """This config, with the class settings of one cluster laid over `[classes]`."""
        if not (amendments := self.connection(cluster).classes):
            return self
        classes = dict(self.classes)
        for name, table in amendments.items():
            classes[name.lower()] = classes.get(name.lower(), {}) | table
        given = {name: getattr(self, name) for name in self.model_fields_set}
        try:
            return Site.model_validate(given | {"classes": classes})
        except ValidationError as error:
            raise ConfigError(f"Cluster {self.cluster_name(cluster)}: {explain(error)}") from None

    def job_class(self, class_name: str, /, **fields: Any) -> JobClass:
        """A built-in or configured class by name, with the config's settings filled in."""
        if "class_name" in fields:
            raise InputError("class_name is the name that the class is asked for by")
        name = class_name.lower()
        base = BUILT_IN.get(self._lineage(name)[0], JobClass)
        return self.resolve(base(class_name=name, **fields))

    def job_classes(self) -> dict[str, JobClass]:
        """Every class that this site knows, by name."""
        return {name: self.job_class(name) for name in {**BUILT_IN, **self.classes}}

    def resolve(self, job: C) -> C:
        """Fill in what the config says of a job's class. `model_fields_set` stays the user's."""
        kind = (type(job), job.label)
        if kind not in self._defaults:
            self._defaults[kind] = self._defaults_of(*kind)
        given = {name: getattr(job, name) for name in job.model_fields_set}
        defaults = self._defaults[kind]
        for name in ("env", "options"):
            if name in given:
                given[name] = {**defaults[name], **given[name]}
        resolved = job.model_copy()
        vars(resolved).update(_overlay(defaults, given))
        return resolved

    @cached_property
    def _defaults(self) -> dict[tuple[type[JobClass], str], dict[str, Any]]:
        return {}

    def _defaults_of(self, cls: type[JobClass], label: str) -> dict[str, Any]:
        # From base to subclass: each class's own defaults, then its table in the config.
        values: dict[str, Any] = {}
        ancestors = [each for each in reversed(cls.__mro__) if issubclass(each, JobClass)]
        for ancestor in ancestors:
            fields = ancestor.model_fields
            own = [name for name in inspect.get_annotations(ancestor) if name in fields]
            declared = {name: fields[name].get_default(call_default_factory=True) for name in own}
            values = _overlay(_overlay(values, declared), self._table(ancestor.default_name()))
        if label in self.classes:
            inherited = {ancestor.default_name() for ancestor in ancestors}
            for name in self._lineage(label):
                if name not in inherited:
                    values = _overlay(values, self._table(name))
        known = JobClass.model_fields.keys()
        try:
            own_fields = cls.model_fields.keys() - known
            ours = {name: value for name, value in values.items() if name not in own_fields}
            checked = JobClass.model_validate(ours, context=RESOLVED)
        except ValidationError as error:
            raise ConfigError(f"[classes.{label}] {explain(error, known)}") from None
        return {name: getattr(checked, name) for name in known}

    def _table(self, name: str) -> dict[str, Any]:
        return {key: value for key, value in self.classes.get(name, {}).items() if key != "base"}

    def _lineage(self, name: str) -> list[str]:
        """A class's bases and then itself."""
        if name not in BUILT_IN and name not in self.classes:
            known = ", ".join({**BUILT_IN, **self.classes})
            raise ConfigError(f"There is no job class {name!r}. The classes are: {known}")
        lineage = [name]
        while base := str(self.classes.get(lineage[0], {}).get("base", "")).lower():
            if base in lineage or lineage[0] in BUILT_IN or base not in BUILT_IN | self.classes:
                raise ConfigError(f"[classes.{lineage[0]}] cannot have the base {base!r}")
            lineage.insert(0, base)
        return lineage


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Later settings win, and also displace the earlier ones that they contradict."""
    displaced: dict[str, Any] = {}
    if above.get("partition"):
        displaced |= {"gpu_partition": None, "places": ()}
    if above.get("memory"):
        displaced["memory_per_gpu"] = None
    if above.get("memory_per_gpu"):
        displaced["memory"] = None
    return below | displaced | above
