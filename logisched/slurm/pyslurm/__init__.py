"""Slurm through pyslurm, which calls libslurm in this process."""
