"""Whether a site's PrivateData setting hides other users' jobs from the caller."""

import re

from logisched.slurm.shell import Shell, output


def hides_jobs(shell: Shell) -> bool:
    """Whether the controller or accounting shows the caller only their own jobs."""
    config = output(shell, "scontrol", "show", "config")
    has_accounting = "accounting_storage/slurmdbd" in config
    if has_accounting:
        config += shell.run(["sacctmgr", "show", "config"]).stdout
    if not re.search(r"^PrivateData\s*=.*\bjobs\b", config, re.MULTILINE):
        return False
    user = output(shell, "id", "-un").strip()
    if user == "root" or re.search(rf"^SlurmUser\s*=\s*{re.escape(user)}\(", config, re.MULTILINE):
        return False
    query = ["sacctmgr", "-nP", "show", "user", f"name={user}", "format=AdminLevel"]
    return not (has_accounting and re.search("Operator|Administrator", shell.run(query).stdout))
