"""Whatever is typed, a class, a config or an id is read or refused, and never crashes."""

from contextlib import suppress
from datetime import timedelta

import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from logisched import InputError, JobClass, Training
from logisched.client.planner import plan
from logisched.client.record import Record
from logisched.config import load_site
from logisched.model.site import Site
from logisched.model.units import mebibytes, parse_duration
from logisched.slurm.hostlist import expand
from logisched.slurm.ids import JobId
from logisched.slurm.options import sbatch_call

WORDS = st.sampled_from(["1h", "30000d", "0.0001ms", "2-12", "4G", "2027-01-02", "fixed", "a@b"])
TEXT = WORDS | st.text("0123456789-:.,_[]%@+ dhmsG\0é", max_size=12)
SCALARS = TEXT | st.integers(-1, 2**63 - 1) | st.booleans() | st.floats() | st.datetimes()
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(TEXT, SCALARS, max_size=2)
FIELDS = st.sampled_from(sorted(JobClass.model_fields))


def settings_of(model):
    """Every place in a config where a value can stand, as a path of keys."""
    schema = model.model_json_schema(mode="serialization")

    def walk(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        yield path
        for option in node.get("anyOf", ()):
            yield from walk(option, path)
        if isinstance(entry := node.get("additionalProperties"), dict):
            yield from walk(entry, (*path, "a"))
        for name, child in node.get("properties", {}).items():
            yield from walk(child, (*path, name))

    in_classes = {("classes", "eta", field) for field in [*JobClass.model_fields, "base"]}
    return sorted(set(walk(schema, ())) - {()} | in_classes)


@given(TEXT)
def test_text_is_read_or_refused(text):
    for read in (parse_duration, mebibytes, expand, JobId.parse):
        with suppress(InputError):
            assert read(text) == read(f" {text} ")


@given(st.dictionaries(FIELDS, VALUES | st.none() | st.timedeltas(timedelta(0)), max_size=2))
def test_a_class_that_is_accepted_can_be_planned_and_stored(fields):
    with suppress(InputError):
        spec = Site().resolve(Training(**fields))
        stored = Record.load(Record("0", 0, spec, "command", ["true"]).dump()).spec
        assert sbatch_call(plan(stored, None, 0)) == sbatch_call(plan(spec, None, 0))


@given(st.sampled_from(settings_of(Site)), VALUES)
def test_a_config_is_read_or_refused(tmp_path_factory, keys, value):
    for key in reversed(keys):
        value = {key: value}
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(tomlkit.dumps(value))
    try:
        assert load_site(path).on(None).job_classes()
    except InputError as error:
        assert str(error).startswith((str(path), "Cluster "))
