"""One user's job folders on one cluster, and the indexes from ids and keys to them."""

import hashlib
import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

from logisched.client.record import TOKEN_PATTERN, DamagedRecord, Record
from logisched.model.errors import StorageError
from logisched.runtime import layout
from logisched.slurm.files import Files, Listing

_JOBS, _IDS, _KEYS, _BLOBS = "jobs", "ids", "keys", "blobs"
_DAY = 86400
_READ_AHEAD_BYTES = 2**20


class Store:
    """`jobs/TOKEN/` is a job's folder; `ids/ID` and `keys/HASH.TRY` are claims that hold tokens."""

    def __init__(self, files: Files, base: str, name: str) -> None:
        self.files = files
        self._base, self._name = base, name
        self._written: set[str] = set()
        self._ahead: dict[str, bytes | None] = {}  # results that were read before they were wanted
        self._next, self._stride = "", 1

    @cached_property
    def root(self) -> str:
        """The store's folder, made and checked on first use."""
        root = f"{self._base}/{self._name}"
        private = [root, *(f"{root}/{name}" for name in (_JOBS, _IDS, _KEYS, _BLOBS))]
        self.files.make_folder(self._base, *private)
        self.files.check_private(*private)
        return root

    def folder(self, token: str) -> str:
        """A submission's folder."""
        return f"{self.root}/{_JOBS}/{token}"

    def create(
        self, record: Record, call: bytes | None, environment: Mapping[str, str] | None
    ) -> None:
        """Write a submission's folder: all of it, or none."""
        folder = self.folder(record.token)
        contents = {
            layout.ENVIRONMENT: json.dumps(environment).encode() if environment else None,
            layout.CALL: call,
            layout.RECORD: record.dump(),
        }
        try:
            self.files.create(folder, {name: data for name, data in contents.items() if data})
        except (StorageError, KeyboardInterrupt):
            self.files.remove(folder)
            raise

    def amend(self, record: Record, slurm_id: str) -> None:
        """Keep what a replacement changed."""
        self.files.write(f"{self.folder(record.token)}/{layout.RECORD}.{slurm_id}", record.dump())

    def record(self, token: str, slurm_id: str = "") -> Record | None:
        """A submission's record, or that of one of its replacements, unless it was cleaned away."""
        data = self.files.read(f"{self.folder(token)}/{layout.RECORD}.{slurm_id}".rstrip("."))
        return None if data is None else Record.load(data)

    def survey(self, tokens: Sequence[str]) -> list[tuple[Listing, Record | None]]:
        """What each submission's folder holds, and its record unless that is lost or damaged."""
        found = self.files.survey([self.folder(token) for token in tokens], layout.RECORD)
        return [(listing, _unless_damaged(data)) for listing, data in found]

    def environment(self, token: str) -> dict[str, str] | None:
        """The variables with which a job that has not started was submitted."""
        data = self.files.read(f"{self.folder(token)}/{layout.ENVIRONMENT}")
        return json.loads(data) if data else None

    def result(self, token: str, item: int, listing: Listing) -> bytes | None:
        """An item's pickled value. Reading a map in order takes ever more of them at a time."""
        folder, name = self.folder(token), f"{layout.RESULT}.{{}}".format
        if data := self._ahead.pop(path := f"{folder}/{name(item)}", None):
            return data
        later = range(item + 1, item + (self._stride if path == self._next else 1))
        paths = [f"{folder}/{each}" for each in takewhile(listing.__contains__, map(name, later))]
        data, *ahead = batch = self.files.read_all([path, *paths])
        self._ahead = dict(zip(paths, ahead, strict=True))
        self._next = f"{folder}/{name(item + len(batch))}"
        small = sum(len(each or b"") for each in batch) < _READ_AHEAD_BYTES
        self._stride = 2 * len(batch) if small else len(batch) // 2
        return data

    def tokens(self) -> list[str]:
        """Every submission, oldest first."""
        [names] = self.files.listings([f"{self.root}/{_JOBS}"])
        return sorted(name for name in names if re.fullmatch(TOKEN_PATTERN, name))

    def index(self, job_id: str, token: str) -> None:
        """Note whose id this is. Slurm recycles ids, so the latest owner wins."""
        if self.files.claim(path := self._id_path(job_id), token) != token:
            self.files.remove(path)
            self.files.claim(path, token)

    def claim_job(self, token: str, generation: int, job_id: str) -> str:
        """Offer a Slurm job for a generation, index it, and return the one that stands."""
        claim = f"{self.folder(token)}/{layout.JOB}.{generation}"
        with suppress(StorageError):  # the index can be spared: the job's tag leads here too
            holder, owner = self.files.claim_all({claim: job_id, self._id_path(job_id): token})
            if owner != token:
                self.index(job_id, token)
            return holder
        return self.files.claim(claim, job_id)

    def token_of(self, job_id: str) -> str | None:
        """The submission that last had this id."""
        return self.files.claimed(self._id_path(job_id))

    def tokens_of(self, job_ids: Sequence[str]) -> list[str | None]:
        """`token_of` for each."""
        return self.files.claimed_all([self._id_path(job_id) for job_id in job_ids])

    def _id_path(self, job_id: str) -> str:
        return f"{self.root}/{_IDS}/{job_id}"

    def claim_key(self, key: str, attempt: int, token: str) -> str:
        """Offer a submission for one attempt at a key, and return the one that stands."""
        return self.files.claim(self._key_path(key, attempt), token)

    def key_holder(self, key: str, attempt: int) -> str | None:
        """The submission that holds one attempt at a key."""
        return self.files.claimed(self._key_path(key, attempt))

    def _key_path(self, key: str, attempt: int) -> str:
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]
        return f"{self.root}/{_KEYS}/{digest}.{attempt}"

    def share(self, digest: str, data: bytes) -> str:
        """Store what many jobs need once a day, and return its path."""
        path = f"{self.root}/{_BLOBS}/{int(time.time() // _DAY)}-{digest}"
        if path not in self._written:
            self.files.write(path, data)
            self._written.add(path)
        return path

    def prune(self, blobs_in_use: set[str]) -> None:
        """Drop the index entries and shared files that no folder needs any more."""
        ids, keys, blobs = self.files.listings([f"{self.root}/{x}" for x in (_IDS, _KEYS, _BLOBS)])
        tokens = set(self.tokens())  # after the indexes, so that a new entry's folder is in it
        live_keys = {
            name.partition(".")[0]
            for name, token in keys.items()
            if token in tokens or "@" in token
        }
        yesterday = time.time() // _DAY - 1  # a running client may still count on later ones
        days = {name: name.partition("-")[0] for name in blobs}
        unneeded = [
            *(f"{_IDS}/{name}" for name, token in ids.items() if token not in tokens),
            *(f"{_KEYS}/{name}" for name in keys if name.partition(".")[0] not in live_keys),
            *(
                f"{_BLOBS}/{name}"
                for name, day in days.items()
                if day.isdecimal() and int(day) < yesterday
            ),
        ]
        self.files.remove(*{f"{self.root}/{name}" for name in unneeded} - blobs_in_use)


def _unless_damaged(data: bytes | None) -> Record | None:
    with suppress(DamagedRecord):
        return Record.load(data) if data else None
    return None
