import tomllib
from datetime import date, timedelta

import pytest
from pydantic import ValidationError

from logisched import policy
from logisched.model.errors import ConfigError
from logisched.model.site import Site

NODES = """
policy.time_zone = "Europe/Berlin"
policy.racks = { a = "gpu[1-4]", b = "gpu[5-8]" }
policy.cpu_nodes = "cpu[1-3]"
"""
OWN_ACCOUNT = """
classes.dispatch.account = "dispatch"
policy.teams.dispatch = {}
"""
LATER = date.today() + timedelta(days=200)


def render(toml):
    return policy.render(Site(**tomllib.loads(NODES + toml)))


@pytest.mark.parametrize(
    ("toml", "reason"),
    [
        (
            'policy.tiers.analytics.grace = "60s"',
            "within 90s, but preempting analytics can take 95s",
        ),
        ('policy.kill_wait = "2m"', "can take 120s .* kill_wait of 120s"),
        ('classes.vision.service_level = "45s"', "preempting training can take 55s"),
        (
            'policy.tiers.fill.preempts = ["eta"]',
            "fill preempts eta, so it needs a higher priority",
        ),
        ('policy.tiers.eta.preempts = ["bach"]', "tier eta names bach, which is not a tier"),
        ('classes.eta.qos = "gold"', r"add \[policy.tiers.gold\]"),
        ('classes.eta.partition = "edge"', "partition edge, which the policy does not define"),
        ('policy.partitions.p = { pool = "gpu", nodes = "gpu1,cpu1" }', "mixes nodes in racks"),
        (
            'policy.partitions.production = { pool = "gpu", tiers = ["eta"] }',
            "class vision runs in partition production, which does not admit its tier",
        ),
        (
            'policy.partitions.research = { pool = "gpu", max_time = "2h" }',
            "class training asks for more time than the max_time",
        ),
        (
            'classes.vision.account = "ops"\npolicy.teams.ops.max_gpus = 0',
            "one job of class vision is more than the ceiling of team ops",
        ),
        (
            'classes.eta.account = "ops"\npolicy.teams.ops.tiers = ["fill"]',
            "team ops, which may not use tier eta",
        ),
        ('policy.guarantees.g = { classes = ["vision"], nodes = 1 }', 'set account = "vision"'),
        ('policy.guarantees.g = { classes = ["vison"], nodes = 1 }', "vison, which is not a class"),
        (
            OWN_ACCOUNT + 'classes.fill.account = "dispatch"\n'
            'policy.windows.w = { classes = ["dispatch"], nodes = 1 }',
            "fill has the same account and would take its nodes",
        ),
        (
            OWN_ACCOUNT + 'policy.windows.w = { classes = ["dispatch"], nodes = 4 }',
            "w needs 4 nodes, but dispatch can use 3",
        ),
        (
            OWN_ACCOUNT + 'policy.windows.w = { classes = ["dispatch"], nodes = "gpu1" }',
            "reserves gpu1, where dispatch cannot run",
        ),
        (
            OWN_ACCOUNT + 'policy.windows.daily = { classes = ["dispatch"], nodes = 2 }\n'
            f'policy.windows.peak = {{ classes = ["dispatch"], nodes = 2, first_day = {LATER} }}',
            f"peak-{LATER:%Y%m%d}-0000 needs 2 .* only 1 are left beside daily",
        ),
    ],
)
def test_a_contradiction_is_refused_with_its_reason(toml, reason):
    with pytest.raises(ConfigError, match=reason):
        render(toml)


def test_a_long_grace_is_allowed_on_nodes_that_the_preemptor_never_needs():
    toml = 'policy.tiers.dispatch.preempts = ["training"]\npolicy.tiers.training.grace = "10m"'
    assert "KillWait=5\n" in render(toml)["logisched.conf"]


def test_all_contradictions_are_listed_at_once():
    with pytest.raises(ConfigError, match=r"(?s)list n2 more than once.*called root"):
        policy.render(Site(policy={"racks": {"a": "n[1-2]", "b": "n2"}, "teams": {"root": {}}}))


def test_a_policy_needs_nodes():
    with pytest.raises(ConfigError, match="set racks or cpu_nodes"):
        policy.render(Site())


@pytest.mark.parametrize(
    "fields",
    [
        {"cpu_nodes": "cpu1\nSlurmUser=root"},
        {"cpu_nodes": "cpu1\n"},
        {"racks": {"a Nodes=b": "gpu1"}},
        {"teams": {"a,b": {}}},
        {"teams": {"ops": {"members": ["ann AdminLevel=admin"]}}},
        {"teams": {"ops": {"max_gpus": -1}}},
        {"teams": {"ops": {"max_gpus": False}}},
        {"tiers": {"eta": {"priority": 10**6}}},
        {"teams": {"ops": {"share": 0}}},
        {"teams": {"Ops": {}, "ops": {}}},
        {"tiers": {"Fill": {"priority": 1}, "fill": {"priority": 2}}},
        {"tiers": {"fill": {"grace": 30}}},
        {"tiers": {"fill": {"grace": "100d"}}},
        {"time_zone": "Mars/Olympus"},
        {"time_zone": "America"},
        {"windows": {"w": {"classes": ["dispatch"], "nodes": 1}}},
        {"kill_wait": "2s"},
        {"book_ahead": "10000d"},
    ],
)
def test_values_that_slurm_would_misread_are_refused(fields):
    with pytest.raises(ValidationError):
        Site(policy=fields)
