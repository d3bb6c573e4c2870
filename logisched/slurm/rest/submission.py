"""A Request as the body of `slurm/job/submit`."""

from logisched.model.errors import InputError
from logisched.model.request import Request
from logisched.slurm.description import Description, describe, job_environment, umask
from logisched.slurm.rest.api import Json

_SINCE_VERSION = {"segment_size": 41, "SPREAD_SEGMENTS": 44, "CONSOLIDATE_SEGMENTS": 44}
_PATHS = ("current_working_directory", "standard_input", "standard_output", "standard_error")
_BASH = "#!/bin/bash\n"


def submission(request: Request, version: str, user: str) -> Json:
    """Everything in the request, or `Unsupported`."""
    number = int(version.rpartition(".")[2])
    jobs = describe(
        request, f"slurmrestd {version}", lambda name: number >= _SINCE_VERSION.get(name, 0)
    )
    for path in (jobs[0][field] for field in _PATHS if field in jobs[0]):
        if not path.startswith("/"):
            raise InputError(f"slurmrestd cannot tell where {path!r} is: give an absolute path")

    script, given = request.script, request.environment
    if given is None:
        script = _after_logging_in(script, jobs[0])
        given = {"PATH": "/usr/local/bin:/usr/bin:/bin", "USER": user, "LOGNAME": user}
    else:
        given = {**given, **umask()}
    for job in jobs:
        job["environment"] = [f"{k}={v}" for k, v in job_environment(given, job).items()]
        job.setdefault("current_working_directory", "/")
        if "kill_warning_signal" in job:  # which the API declares as text
            job["kill_warning_signal"] = str(job["kill_warning_signal"])
        if number >= 42:
            job["oom_kill_step"] = 0xFFFE  # "not set"; left out, it would override the site's
    jobs[0]["script"] = script
    return {"jobs": jobs} if request.components else {"job": jobs[0]}


def _after_logging_in(script: str, job: Description) -> str:
    """Start as a job sent from a login shell would. Only the node knows the home folder.

    Slurm's own way, `--get-user-env`, holds the job wherever slurmd may not make namespaces.
    """
    if not script.startswith(_BASH):
        return script
    lines = [_BASH + 'shopt -q login_shell || HOME=~ exec /bin/bash -l "$0"']
    if "current_working_directory" not in job:
        lines.append("cd && export SLURM_SUBMIT_DIR=$PWD || exit")
        if "standard_output" not in job:
            job["standard_output"] = "/dev/null"
            errors = "" if "standard_error" in job else "2>&1"
            lines.append(f'exec >>"slurm-$SLURM_JOB_ID.out" {errors}')
    return "\n".join([*lines, script.removeprefix(_BASH)])
