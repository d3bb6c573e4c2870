"""A batch script's `#SBATCH` lines, read as sbatch reads them, so that every backend can."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from logisched.model.errors import InputError
from logisched.model.units import parse_duration
from logisched.slurm.options import MAX_WORD, Options

_SHORT = dict(
    pair.split(":")
    for pair in """A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir
    d:dependency e:error F:nodefile G:gpus H:hold i:input J:job-name k:no-kill L:licenses
    M:clusters m:distribution N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos
    S:core-spec s:oversubscribe t:time v:verbose W:wait w:nodelist x:exclude""".split()  # noqa: SIM905
)
_FLAGS = frozenset(
    """consolidate-segments contiguous exclusive get-user-env hold ignore-pbs nice no-kill
    no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue
    resv-ports spread-job spread-segments stepmgr test-only use-min-nodes verbose wait
    """.split()  # noqa: SIM905
)  # a value, where one of these takes one, must be attached
_KNOWN = _FLAGS | {
    *_SHORT.values(),
    *"""comment cpus-per-gpu deadline export extra gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint kill-on-invalid-dep mail-type mail-user mem mem-bind mem-per-cpu mem-per-gpu
    mincpus ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode prefer
    priority reservation segment signal switches threads-per-core time-min tmp wckey wrap
    """.split(),  # noqa: SIM905
}
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_CUMULATIVE = ("mail-type", "gres-flags")
_DIRECTIVE = re.compile("#SBATCH|#SLURM")
_FOREIGN = re.compile(r"#(?:(PBS|BSUB)\s+-|(?:BB|BB_LUA|DW)\s)")
_WORD = re.compile(r"""(?a)(?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'\\#])+|(#)|(["'])""")
_QUOTING = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")


def parse_directives(script: str) -> list[Options]:
    """The options of the job, and then of each further `hetjob` component."""
    components: list[list[str]] = [[]]
    foreign, size = [], 0
    for number, line in enumerate(script.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break  # sbatch reads no further than the first command
        if other := _FOREIGN.match(line):
            foreign.append((number, other[1]))
        if directive := _DIRECTIVE.match(line):
            if (size := size + len(line)) > MAX_WORD:
                raise InputError(f"The script's #SBATCH lines are over {MAX_WORD:,} characters")
            words = list(_words(line[directive.end() :], number))
            if words and words[0].lower() in ("hetjob", "packjob"):
                components.append(words[1:])
            else:
                components[-1] += words
    parsed = [parse_arguments(words) for words in components]
    ignore_pbs = parsed[0].pop("ignore-pbs", False) is None
    for number, scheduler in foreign:  # sbatch would act on these, and they cannot be passed on
        if not scheduler:
            raise InputError(f"Line {number} of the script: ask for a burst buffer with --bbf")
        if not ignore_pbs:
            raise InputError(
                f"Line {number} of the script is a #{scheduler} directive. Rewrite it with "
                "#SBATCH, or add `#SBATCH --ignore-pbs`."
            )
    return parsed


def parse_arguments(words: list[str]) -> Options:
    """sbatch arguments by their long names. A later one beats or adds to an earlier one."""
    options: Options = {}
    rest = words[::-1]
    while rest:
        word = rest.pop()
        value: str | None
        if word.startswith("--"):
            name, equals, attached = word[2:].partition("=")
            name, value = long_name(name), attached if equals else None
        elif word[:1] == "-" and word[1:2] in _SHORT:
            name, value = _SHORT[word[1]], word[2:] or None
            if value and name in _FLAGS and name != "no-kill":  # -HO is -H -O
                rest.append(f"-{value}")
                value = None
        else:
            raise InputError(f"{word!r} is not an sbatch option")
        if value is None and name not in _FLAGS:
            if rest and (name in _KNOWN or not rest[-1].startswith("-")):
                value = rest.pop()
            elif name in _KNOWN:
                raise InputError(f"The sbatch option --{name} needs a value")
        earlier = options.pop(name, None)
        options[name] = f"{earlier},{value}" if earlier and name in _CUMULATIVE else value
    return options


def parse_time_limit(text: str) -> timedelta | None:
    """sbatch's `--time`, where `5` is minutes and `5:30` minutes and seconds. None if unlimited."""
    if short := re.fullmatch(r"(\d{1,7})(?::(\d{1,7}))?", text):
        return timedelta(minutes=int(short[1]), seconds=int(short[2] or 0))
    with suppress(InputError):
        return parse_duration(text) if re.fullmatch(r"[\d:-]+", text) else None
    return None


def long_name(name: str) -> str:
    """An option's full name. Unknown names pass, since plugins and later releases add some."""
    name = _ALIASES.get(name, name)
    if not re.fullmatch(r"[a-z][\w-]*", name):
        raise InputError(f"{name!r} is not the long name of an sbatch option")
    longer = [] if name in _KNOWN else [known for known in _KNOWN if known.startswith(name)]
    return longer[0] if len(longer) == 1 else name


def _words(line: str, number: int) -> Iterator[str]:
    for match in _WORD.finditer(line):
        if match[1]:
            return
        if match[2]:
            raise InputError(f"Line {number} of the script has an unmatched {match[2]}")
        yield _QUOTING.sub(lambda m: m[1] or re.sub(r"\\(.)", r"\1", m[2] or m[3] or ""), match[0])
