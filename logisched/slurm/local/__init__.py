"""The backend for machines with no Slurm: each job is a detached process."""

from logisched.slurm.local.backend import LocalBackend

__all__ = ["LocalBackend"]
