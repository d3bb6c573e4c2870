"""Planning ahead of Slurm: segments, simulation, GPU allocation and its controller."""
