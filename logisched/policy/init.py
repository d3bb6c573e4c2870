"""Map each job class onto the partitions and QoS that this user has on an existing cluster."""

import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from logisched.model.classes import JobClass
from logisched.model.errors import ConfigError, Refused
from logisched.model.site import Site
from logisched.model.units import minutes
from logisched.policy.access import Place, UserView, promised_tier, tier_name

Mapping = dict[str, dict[str, Any]]
"""Settings by class name, as `[classes.NAME]` takes them."""

_MOST_TRIALS = 25  # for one class; each is a call to the controller
_URGENT_MINUTES = 10  # Urgent work gives up any time beyond this for a quicker start.
_LEFTOVERS_NICE = 10_000
_NOT_FOR_REAL_WORK = re.compile(r"debug|test|devel|^dev$|interact|login|transfer|admin", re.I)
_HEADER = "Written by `logisched init`. `logisched doctor` says which promises this cluster keeps."


def choose_places(site: Site, view: UserView) -> Mapping:
    """For each class, the best place that Slurm says it would accept."""
    places = view.places()
    mapping = {}
    for name, job in site.job_classes().items():
        ranked = sorted(places, key=lambda place: _merit(site, view, job, place), reverse=True)
        with_gpus = [place for place in ranked if view.has_gpus(place.partition)]
        # With no GPUs to be had, a GPU class keeps a home, and `doctor` says what it lacks.
        place = (job.gpus and _first_accepted(view, with_gpus, 1)) or _first_accepted(view, ranked)
        if place is None:
            cause = view.refusal(ranked[0]) if ranked else "no partition is open to you"
            raise Refused(
                f"Slurm would take no job from {view.user}: {cause}. "
                "Ask the cluster's administrator for an account and a partition."
            )
        gpu_place = None
        if not view.has_gpus(place.partition) and (
            job.gpu_partition or place.partition != job.partition
        ):
            with_gpus.sort(key=lambda each: each.partition != job.gpu_partition)
            alike = (p for p in with_gpus if (p.qos, p.account) == (place.qos, place.account))
            gpu_place = _first_accepted(view, alike, 1)
        mapping[name] = _settings(view, job, place, gpu_place)
        if tier_name(site, job) == "fill" and job.nice is None and not view.is_preemptible(place):
            mapping[name]["nice"] = _LEFTOVERS_NICE  # The one way left to put it last.
    return mapping


def amended_config(config: str, mapping: Mapping, cluster: str | None = None) -> str:
    """A config's text with the mapping written in. Its other settings and comments stay."""
    config = config if config.strip() else f"# {_HEADER}\nversion = 1\n"
    meant = tomllib.loads(config)
    _amend(meant, mapping, cluster, dict)
    # Among dotted keys, a new [table] would swallow the keys below it. An inline one does not.
    for new_table in (dict, tomlkit.inline_table):
        with suppress(TOMLKitError, tomllib.TOMLDecodeError):
            document = tomlkit.parse(config)
            _amend(document, mapping, cluster, new_table)
            if tomllib.loads(text := tomlkit.dumps(document)) == meant:
                return text
    raise ConfigError("The config cannot be amended as it is laid out. Use [classes.NAME] tables.")


def _amend(
    document: Any, mapping: Mapping, cluster: str | None, new_table: Callable[[], object]
) -> None:
    def table(*path: str) -> Any:  # tomlkit's view of a scattered table is stale after any change
        found = document
        for key in path:
            if key not in found:
                found[key] = new_table()
            found = found[key]
        return found

    classes = ("clusters", cluster, "classes") if cluster else ("classes",)
    spellings = {name.lower(): name for name in table(*classes)}
    for name, settings in mapping.items():
        path = (*classes, spellings.get(name, name))
        for key, value in settings.items():
            table(*path)[key] = value
        for stale in {"gpu_partition", "account"} & table(*path).keys() - settings.keys():
            del table(*path)[stale]


def _merit(site: Site, view: UserView, job: JobClass, place: Place) -> tuple[Any, ...]:
    """How well a place suits a class. Earlier entries matter more."""
    limit = view.time_limit(place)
    wanted = minutes(job.min_time or job.time or "1m")
    usable_minutes = min(limit or wanted, wanted)
    usual_qos = place.qos == view.default_qos(place.account)
    anybodys = Place(place.partition, place.qos)  # these three are the same for every account
    preemptible = view.is_preemptible(anybodys)
    preempts, rank = bool(view.victims(anybodys)), view.rank(anybodys)
    for_tier: tuple[Any, ...]
    if promised_tier(site, job).preempts:
        long_enough = min(usable_minutes, _URGENT_MINUTES)
        for_tier = (not preemptible, long_enough, preempts, rank)
    elif tier_name(site, job) == "fill":
        lowest = tuple(-part for part in rank)
        for_tier = (not preempts, usable_minutes, preemptible, lowest)
    else:  # Batch work leaves the urgent QoS, which sites tend to charge for, to urgent work.
        for_tier = (not preempts, usable_minutes, usual_qos, not preemptible)
    partition = view.partitions[place.partition]
    return (
        view.has_node_for(place.partition, job.gpu_type, *job.features),
        place.account == job.account,
        (place.partition, place.qos) == (job.partition, job.qos or place.qos),
        place.qos == job.qos,
        partition.get("Hidden") != "YES",
        not _NOT_FOR_REAL_WORK.search(place.partition),
        not _NOT_FOR_REAL_WORK.search(place.qos),
        bool(job.gpus) or not view.has_gpus(place.partition),  # Leave GPU nodes to GPU work.
        *for_tier,
        place.partition == job.partition,
        place.account == view.default_account,
        usual_qos,
        place.partition == view.default_partition,
        len(view.nodes(place)),
    )


def _first_accepted(view: UserView, places: Iterable[Place], gpus: int = 0) -> Place | None:
    return next((p for p in islice(places, _MOST_TRIALS) if not view.refusal(p, gpus)), None)


def _settings(
    view: UserView, job: JobClass, place: Place, gpu_place: Place | None
) -> dict[str, Any]:
    settings: dict[str, Any] = {"partition": place.partition, "qos": place.qos}
    if gpu_place:
        settings["gpu_partition"] = gpu_place.partition
    if place.account and (job.account or place.account != view.default_account):
        settings["account"] = place.account
    limits = [view.time_limit(each) for each in (place, gpu_place) if each]
    if limit := min(filter(None, limits), default=None):
        for name, span in (("time", job.time), ("min_time", job.min_time)):
            if span and minutes(span) > limit:
                settings[name] = f"{limit}m" if limit % 60 else f"{limit // 60}h"
    return settings
