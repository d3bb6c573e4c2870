import shlex
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logisched import InputError
from logisched.slurm.directives import parse_directives
from logisched.slurm.ids import JobId


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("#SBATCH --time 5  # minutes", {"time": "5"}),
        ("#SBATCH -N2 -c 4 -HO",
         {"nodes": "2", "cpus-per-task": "4", "hold": None, "overcommit": None}),
        ('#SBATCH --job="a # b" --exclusive', {"job-name": "a # b", "exclusive": None}),
        ("#SBATCH --comment=a\\ b\n\n# words\n#SBATCH --comment=c", {"comment": "c"}),
        ("#SBATCH --container-image img", {"container-image": "img"}),
        ("#SBATCH --extra=x\n#SLURM -N2", {"extra": "x", "nodes": "2"}),
        ("#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type END", {"mail-type": "BEGIN,END"}),
        ("#PBS -q a\n#SBATCH --ignore-pbs", {}),
        (" #SBATCH -N2\n##SBATCH -N3", {}),
        ("echo\n#SBATCH -N2", {}),
        ("cat <<E\n#SBATCH -N2\nE", {}),
    ],
)  # fmt: skip
def test_directives_read_as_sbatch_reads_them(lines, expected):
    assert parse_directives(f"#!/bin/sh\n{lines}\n") == [expected]


def test_hetjob_starts_a_component():
    script = "#!/bin/sh\n#SBATCH -c2\n#SBATCH hetjob\n#SBATCH -N3"
    assert parse_directives(script) == [{"cpus-per-task": "2"}, {"nodes": "3"}]


@pytest.mark.parametrize("line", ["--time", "stray", "--comment='a", "\n#PBS -q a", "\n#DW jobdw"])
def test_a_bad_directive_is_an_error(line):
    with pytest.raises(InputError):
        parse_directives(f"#!/bin/sh\n#SBATCH {line}")


def test_directives_have_a_limit():
    with pytest.raises(InputError, match="over 131,071 characters"):
        parse_directives("#SBATCH -" + "H" * 4_000_000)


@given(st.text(st.characters(codec="ascii", exclude_characters="\\\n"), max_size=30))
def test_a_quoted_value_arrives_whole(value):
    assert parse_directives(f"#SBATCH --comment={shlex.quote(value)}") == [{"comment": value}]


@given(st.text("-=#'\"\\ Ntime2\n", max_size=30))
def test_any_line_gives_options_or_an_input_error(line):
    with suppress(InputError):
        assert all(name[0].isalpha() for name in parse_directives(f"#SBATCH {line}")[0])


@pytest.mark.parametrize(
    ("text", "plain", "tasks"),
    [
        ("12_[1-5%2]", "12", [1, 2, 3, 4, 5]),
        ("12_[1,3,7-9]", "12", [1, 3, 7, 8, 9]),
        ("12_[0-6:3]", "12", [0, 3, 6]),
        ("12_4@west", "12@west", [4]),
        ("7+1", "7", []),
    ],
)
def test_ids_name_the_right_tasks(text, plain, tasks):
    assert (JobId.parse(text).plain, JobId.parse(text).task_numbers) == (plain, tasks)
