"""What logisched writes at the start of a job's comment."""

import re
from typing import NamedTuple

TAG_PATTERN = r"^logisched:1:([\w.-]+):([0-9a-f]+):(\d+)"


class Tag(NamedTuple):
    """Who a Slurm job belongs to. Replacements of a job carry the same tag."""

    job_class: str
    token: str  # names the submission and its folder
    requested: int  # epoch seconds of the first request

    def __str__(self) -> str:
        return f"logisched:1:{self.job_class}:{self.token}:{self.requested}"

    @classmethod
    def parse(cls, comment: str) -> "Tag | None":
        """The tag in a comment, if logisched sent the job."""
        match = re.match(TAG_PATTERN, comment)
        return cls(match[1], match[2], int(match[3])) if match else None
