"""A service's jobs. Each of its replicas has a numbered slot, which one job after another fills."""

import time
from contextlib import suppress
from typing import Any

from logisched.client.client import Client
from logisched.client.job import Job
from logisched.model.classes import JobClass
from logisched.model.errors import UnknownJob
from logisched.serving.errors import ServiceError, ServiceNotFound
from logisched.serving.store import Spec, Store, Submitted

LOOK_SECONDS = 0.05


class Slots:
    """Submits, awaits and cancels the jobs of one service."""

    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store

    def submit(self, release: str, slot: int, job_class: JobClass, **changes: Any) -> Job[None]:
        """Submit one replica. `changes` hold for this job, and not for those that follow it."""
        job = self._client.submit(
            job_class.but(**changes), _run_replica, self._store.name, release, slot, job_class
        )
        try:
            self._store.add_job(Submitted(release, slot, job.id))
        except BaseException:
            job.cancel()
            raise
        return job

    def live(self) -> dict[Submitted, Job[None]]:
        """The jobs that are queued or running."""
        return {entry: job for entry, job in self._handles().items() if not job.done()}

    def fill(self, release: str, job_class: JobClass | None = None) -> list[Job[None]]:
        """Submit a replica for each wanted slot that has no job."""
        spec = self._store.spec()
        taken = {entry.slot for entry in self.live() if entry.release == release}
        empty = [slot for slot in range(spec.replicas) if slot not in taken]
        for entry in self._store.jobs():  # they would count as false starts
            if entry.release == release and entry.slot in empty:
                self._store.remove_job(entry)
        return [self.submit(release, slot, job_class or spec.job_class) for slot in empty]

    def wait_until_warm(self, release: str, started: list[Job[None]], timeout: float) -> None:
        """Wait for a replica in every slot. Raises if one of the jobs just started ends first."""
        name, deadline = self._store.name, time.monotonic() + timeout
        while True:
            spec = self._store.spec()
            if release not in (spec.release, spec.staged):
                raise ServiceError(f"A later rollout of {name} has taken this one's place.")
            warm = {replica.slot for replica in self._store.replicas(release) if replica.alive}
            if not (cold := set(range(spec.replicas)) - warm):
                return
            for job in started:
                if job.done() and (error := job.exception()):
                    raise ServiceError(
                        f"A replica of {name} did not start. {type(error).__name__}: {error}\n"
                        f"See `logisched logs {job.id}`."
                    ) from error
            if time.monotonic() > deadline:
                causes = {job.status().explanation for job in started} - {""}
                raise ServiceError(
                    f"{len(cold)} of {spec.replicas} replicas of {name} were not warm after "
                    f"{timeout:g} s: {'; '.join(causes) or 'they were still starting'}"
                )
            time.sleep(LOOK_SECONDS)

    def cancel_unwanted(self, spec: Spec | None) -> None:
        """End the jobs that a spec has no place for, or all. Replicas finish their requests."""
        unwanted = {
            entry: job
            for entry, job in self._handles().items()
            if not (spec and spec.wants(entry.release, entry.slot))
        }
        self._client.cancel(unwanted.values())
        for entry in unwanted:
            self._store.remove_job(entry)

    def stop(self) -> None:
        """End everything. A job that slips through finds no service, and ends by itself."""
        self._store.remove("service.json")
        self.cancel_unwanted(None)
        self._store.delete()

    def defunct(self) -> bool:
        """Whether the service's owner has died, or all its jobs were ended by someone else."""
        with suppress(ServiceNotFound):
            spec = self._store.spec()
            return self._store.abandoned(spec) or bool(self._store.jobs() and not self.live())
        return False

    def _handles(self) -> dict[Submitted, Job[None]]:
        handles = {}
        for entry in self._store.jobs():
            with suppress(UnknownJob):
                job = self._client.job(entry.job_id)
                if job.spec and job.spec.name == self._store.name:  # Slurm reuses ids
                    handles[entry] = job
        return handles


def _run_replica(name: str, release: str, slot: int, job_class: JobClass) -> None:
    from logisched.serving.replica import run  # only replicas import the server

    run(name, release, slot, job_class)
