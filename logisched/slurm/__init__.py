"""All that knows Slurm's spelling: backends, parsers and cluster facts."""
