"""A login node reached through OpenSSH: a Shell and a Files for the commands backend."""
