"""The names in a job's folder, which the client, the batch script and the runtime share.

record          what was submitted (JSON); record.ID is what a replacement changed it to
call            the pickled function and arguments, behind one line of JSON
environment     the caller's variables, for a replacement; removed when the job starts
released        claim: its begin time no longer holds
job.G           claim: the Slurm job that holds generation G; a replacement is the next one
fate.G          claim: whether that job runs or was replaced, whichever came first
exit.T          claim: the exit code of array task T, or of the job as task 0
result.I        the pickled value of item I of a map, or of the call as item 0
error.I         instead: the pickled pair of its traceback and its pickled exception
stopped.T.A     claim: Slurm ended attempt A of the task, so it is worth asking why
resume.T        the task has saved its work, and wants to be requeued
checkpoints.T/  the task's own; it survives requeues
child.TOKEN     claim: a submission that depends on this one
log, log.T      standard output and error
"""

VERSION = 1

RECORD = "record"
CALL = "call"
ENVIRONMENT = "environment"
RELEASED = "released"
JOB = "job"
FATE = "fate"
EXIT = "exit"
STOPPED = "stopped"
RESULT = "result"
ERROR = "error"
RESUME = "resume"
CHECKPOINTS = "checkpoints"
CHILD = "child"
LOG = "log"

ABANDONED = "abandoned"  # in job.G: no Slurm job may run it
RUNS = "runs"  # in fate.G
REPLACED = "replaced"  # in fate.G
CANCELLED = "cancelled"  # in fate.G: its owner cancelled it before it ran
NEVER = "never"  # in fate.G: a dependency had failed before it was submitted

FOLDER_UNSEEN = 72  # the exit code of a job whose node does not have its folder
NOT_THE_ONE = 73  # the exit code of a duplicate or a replaced job, which has done nothing
NO_ROOM = 74  # the exit code of a function whose outcome could not be written
RESUME_LATER = 75  # the exit code with which work asks to be requeued (EX_TEMPFAIL)
MAX_RESUMES = 1000
