"""Slurm through slurmrestd, with no Slurm programs on this machine."""
