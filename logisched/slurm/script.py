"""The batch script around every job: it guards against a second run, and records the outcome."""

import re
from shlex import quote

from logisched.runtime import layout
from logisched.slurm.launch import Launch, run_line
from logisched.slurm.options import MAX_WORD, check_text

MAX_BYTES = 4 * 2**20  # Slurm's default max_script_size

# Its variables are all named LOGISCHED_JOB_*, so that none of the user's is overwritten.
_GUARD = f"""\
LOGISCHED_JOB_TASK=${{SLURM_ARRAY_TASK_ID:-0}}
LOGISCHED_JOB_ID=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}
LOGISCHED_JOB_ID+=${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
claim() {{
    ln -sn -- "$2" "$LOGISCHED_JOB_FOLDER/$1" 2>/dev/null ||
        [[ $(readlink -- "$LOGISCHED_JOB_FOLDER/$1")@ == "$2"@* ]]  # an id may end in @cluster
}}
leave() {{
    claim "{layout.STOPPED}.$LOGISCHED_JOB_TASK.$LOGISCHED_JOB_ATTEMPT" "$1"
    exit "$1"
}}
finish() {{
    claim "{layout.EXIT}.$LOGISCHED_JOB_TASK" "$1"
    exit "$1"
}}
if [ ! -O "$LOGISCHED_JOB_PROOF" ]; then
    echo "logisched: this node cannot see $LOGISCHED_JOB_FOLDER, or another user owns it" >&2
    exit {layout.FOLDER_UNSEEN}
fi

# Of all the jobs that Slurm may hold for this submission, one gets past here.
claim "{layout.JOB}.$LOGISCHED_JOB_GENERATION" "${{LOGISCHED_JOB_ID%_*}}" &&
    {{ ((LOGISCHED_JOB_GENERATION == 0)) ||
        claim "{layout.FATE}.$((LOGISCHED_JOB_GENERATION - 1))" {layout.REPLACED}; }} &&
    claim "{layout.FATE}.$LOGISCHED_JOB_GENERATION" {layout.RUNS} || exit {layout.NOT_THE_ONE}

rm -f -- "$LOGISCHED_JOB_FOLDER/{layout.ENVIRONMENT}"

# Work that finished while it was being preempted is not run again.
if [ -L "$LOGISCHED_JOB_FOLDER/{layout.EXIT}.$LOGISCHED_JOB_TASK" ]; then
    claim "{layout.EXIT}.$LOGISCHED_JOB_TASK" 0 && exit 0
    rm -f -- "$LOGISCHED_JOB_FOLDER/{layout.EXIT}.$LOGISCHED_JOB_TASK"
fi
export LOGISCHED_JOB_FOLDER LOGISCHED_JOB_TASK LOGISCHED_JOB_ATTEMPT=$((SLURM_RESTART_COUNT + 1))
export LOGISCHED_JOB_CHECKPOINTS="$LOGISCHED_JOB_FOLDER/{layout.CHECKPOINTS}.$LOGISCHED_JOB_TASK"
"""

# Slurm ends a job with SIGCONT to every process, and then SIGTERM to one after another, so the
# work may be over before this shell has its own. After a mere suspension, none follows.
_UNTIL_SIGNALLED = """\
for _ in {1..50}; do
    ((LOGISCHED_JOB_WOKEN && !LOGISCHED_JOB_ENDING)) || break
    sleep 0.02
done"""

_RENDEZVOUS = """\
export MASTER_ADDR=${MASTER_ADDR:-$(uname -n)}
export MASTER_PORT=${MASTER_PORT:-$((20000 + (SLURM_JOB_ID * 7 + SLURM_RESTART_COUNT) % 10000))}"""

_RESUME = f"""\
if rm -- "$LOGISCHED_JOB_FOLDER/{layout.RESUME}.$LOGISCHED_JOB_TASK" 2>/dev/null; then
    LOGISCHED_JOB_CODE={layout.RESUME_LATER}
fi
if ((LOGISCHED_JOB_CODE == {layout.RESUME_LATER})) &&
    ((SLURM_RESTART_COUNT < {layout.MAX_RESUMES})); then
    {{requeue}}
    exit {layout.RESUME_LATER}
fi"""
# A job that is no longer running was cancelled. From 24.05, Slurm requeues one with a PreemptTime.
_REQUEUE = """\
for _ in {1..24}; do
        if LOGISCHED_JOB_STATE=$(squeue -h -j "$LOGISCHED_JOB_ID" -O State,PreemptTime); then
            [[ $LOGISCHED_JOB_STATE == RUNNING* ]] || break
            [[ $LOGISCHED_JOB_STATE =~ \\ N || $(squeue --version) =~ \\ 2[0-3]\\. ]] || break
            scontrol requeue "$LOGISCHED_JOB_ID" && break
        fi
        sleep 5
    done"""

# A 0 may hide a step that died before a clean-up line, which Slurm's dependencies should see too,
# or one that obeyed SIGTERM: at a time limit or a preemption, steps get it well before this shell.
# squeue prints CODE:SIGNAL, but in 22.05 the raw wait status.
_ASK_ABOUT_STEPS = """\
if ((LOGISCHED_JOB_CODE == 0)) &&
    [[ $(squeue -h -j "$LOGISCHED_JOB_ID" -O State,DerivedEC) =~ ^([A-Z]+)\\ *([0-9]*):?([0-9]*) ]]
then
    [ "${BASH_REMATCH[1]}" = COMPLETING ] && LOGISCHED_JOB_ENDING=1
    LOGISCHED_JOB_STEP=$((BASH_REMATCH[2] << (${#BASH_REMATCH[3]} ? 8 : 0) | BASH_REMATCH[3]))
    ((SLURM_RESTART_COUNT)) || LOGISCHED_JOB_CODE=$((
        LOGISCHED_JOB_STEP & 127 ? 128 + (LOGISCHED_JOB_STEP & 127) : LOGISCHED_JOB_STEP >> 8))
fi"""


def render(launch: Launch) -> str:
    """The whole script. Every piece of the user's text in it is quoted, but for `setup`."""
    for word in launch.argv:
        check_text(word, MAX_WORD, "An argument of the command")
    for name, value in launch.env.items():
        check_text(f"{name}={value}", MAX_WORD, f"The variable {name}")
    run = run_line(launch)
    lines = [
        "#!/bin/bash",
        f"LOGISCHED_JOB_GENERATION={launch.generation}",
        *_folder(launch),
        _GUARD,
        *_preparation(launch),
        "set +eu; trap LOGISCHED_JOB_ENDING=1 TERM",  # whatever the set-up lines chose
        f"trap LOGISCHED_JOB_WOKEN=1 CONT\n{run}" if launch.slurm else run,
        "LOGISCHED_JOB_CODE=$?",
        'unset "${!SQUEUE_@}" SLURM_CLUSTERS',  # a profile's filters would hide this job from it
    ]
    if launch.slurm and launch.kind != "function" and "srun" in run + launch.source:
        lines.append(_ASK_ABOUT_STEPS)
    if launch.slurm:
        lines.append(_UNTIL_SIGNALLED)
    if launch.resumable:
        lines.append(_RESUME.replace("{requeue}", _REQUEUE if launch.slurm else ":"))
    # A command may exit with 0 because it was told to stop; a function's 0 means a result.
    interrupted = "LOGISCHED_JOB_ENDING" + (" && LOGISCHED_JOB_CODE" * (launch.kind == "function"))
    lines += [f"(({interrupted})) && leave $LOGISCHED_JOB_CODE", "finish $LOGISCHED_JOB_CODE\n"]
    # Even inside quotes, sbatch refuses DOS line ends and takes #PBS and #BSUB lines for options.
    script = re.sub(r"\n(?=#PBS|#BSUB)", "\n''", "\n".join(lines)).replace("\r\n", "\r''\n")
    check_text(script, MAX_BYTES, "The batch script")
    return script


def _folder(launch: Launch) -> list[str]:
    if not launch.make_folder:  # a node that does not share it gets an empty one, for the log
        return [
            f"LOGISCHED_JOB_FOLDER={quote(launch.folder)}",
            f"LOGISCHED_JOB_PROOF=$LOGISCHED_JOB_FOLDER/{layout.RECORD}",
        ]
    # Only the node can say what `~` and `{user}` stand for.
    home = "~/" if launch.folder.startswith("~/") else ""
    rest = "$(id -un)".join(map(quote, launch.folder.removeprefix(home).split("{user}")))
    return [
        f"LOGISCHED_JOB_FOLDER={home}{rest}",
        "LOGISCHED_JOB_PROOF=$LOGISCHED_JOB_FOLDER",
        '(umask 077; mkdir -p -- "$LOGISCHED_JOB_FOLDER")',
    ]


def _preparation(launch: Launch) -> list[str]:
    lines = []
    if launch.workdir:
        lines.append(f"cd -- {quote(launch.workdir)} || finish 1")  # Slurm would go on in /tmp
    for path, checksum in launch.checksums.items():
        complaint = f"logisched: {path} changed after submission; pin_source=False allows that"
        lines.append(
            f'[ "$(sha256sum < {quote(path)})" = "{checksum}  -" ] ||'
            f" {{ printf '%s\\n' {quote(complaint)} >&2; finish 1; }}"
        )
    if launch.kind != "function":  # a function's folder is made on first use
        lines.append('[ -d "$LOGISCHED_JOB_CHECKPOINTS" ] || mkdir -- "$LOGISCHED_JOB_CHECKPOINTS"')
    if launch.kind == "script":
        lines += [
            'LOGISCHED_JOB_SCRIPT="$LOGISCHED_JOB_FOLDER/script.$LOGISCHED_JOB_TASK"',
            f'printf %s {quote(launch.source)} > "$LOGISCHED_JOB_SCRIPT" || finish 1',
            'chmod 700 -- "$LOGISCHED_JOB_SCRIPT"',
        ]
    lines += [f"export {name}={quote(value)}" for name, value in launch.env.items()]
    lines += [f"eval {quote(line)} || finish $?" for line in launch.setup]
    return [*lines, _RENDEZVOUS] if launch.many_tasks else lines
