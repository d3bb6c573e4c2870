"""init and doctor, as an ordinary user on clusters that somebody else set up."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from logisched import Analytics, Client, Dispatch, Eta, Fill, Training, Vision
from logisched.policy.init import amended_config
from logisched.testing import wait_until
from tests.policy.admin import run

FOREIGN = pytest.mark.login_node(
    policy=False,
    slurm_conf="""
        PartitionName=compute Nodes=cpu[1-2] MaxTime=12:00:00 Default=YES
        PartitionName=accel Nodes=gpu[1-8] MaxTime=8:00:00
        PartitionName=debug Nodes=cpu1 MaxTime=30 PriorityTier=10
        PartitionName=physics Nodes=himem1 AllowGroups=root PriorityTier=20
        PartitionName=paid Nodes=cpu[1-2] AllowAccounts=bank PriorityTier=30
        AccountingStorageEnforce=associations,limits,qos
        PriorityType=priority/multifactor
        PriorityWeightQOS=10000
        PreemptType=preempt/qos
        PreemptMode=CANCEL
        PrivateData=accounts,jobs,usage,users
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
    """,
)
NO_ACCOUNTING = pytest.mark.login_node(
    policy=False,
    accounting=False,
    slurm_conf="""
        PartitionName=main Nodes=cpu[1-2] MaxTime=5 Default=YES
        PartitionName=graphics Nodes=gpu[1-8] MaxTime=120
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
    """,
)


def logisched(*arguments):
    return subprocess.run(["logisched", *arguments], capture_output=True, text=True)


def sacctmgr(words):
    subprocess.run(["sudo", "sacctmgr", "--immediate", *words.split()], check=True)


def init():
    result = logisched("init")
    assert result.returncode == 0, result.stderr
    return tomllib.loads(Path("logisched.toml").read_text())["classes"]


def problems(subject, level="broken"):
    findings = json.loads(logisched("doctor", "--json").stdout)["findings"]
    chosen = (each for each in findings if (each["subject"], each["level"]) == (subject, level))
    return " ".join(f"{each['problem']} {each['ask']}" for each in chosen)


def run_every_class():
    with Client() as client:
        kinds = (Eta(), Dispatch(), Vision(), Training(gpus=8), Analytics(), Fill(), Fill(gpus=1))
        jobs = [client.submit(kind, ["true"]) for kind in kinds]
        assert [job.wait(timeout=180).state for job in jobs] == ["COMPLETED"] * len(kinds)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def university():
    sacctmgr("add qos scavenger Priority=1")
    sacctmgr("modify qos normal set Priority=10")
    sacctmgr("add qos express Priority=100 Preempt=scavenger MaxWall=20")
    sacctmgr("add qos dean Priority=1000")
    sacctmgr("add account bank QOS=dean")
    sacctmgr("add account geography QOS=normal,express,scavenger")
    sacctmgr("add user user Account=geography")


@FOREIGN
def test_before_init_doctor_names_what_is_missing(university):
    result = logisched("doctor")
    assert result.returncode == 2
    assert "there is no partition production-cpu" in result.stdout
    assert "logisched init" in result.stdout


@FOREIGN
def test_init_picks_among_foreign_names_and_every_class_runs(university):
    on_cpus = {"partition": "compute", "gpu_partition": "accel"}
    assert init() == {
        "eta": {**on_cpus, "qos": "express", "time": "20m"},
        "dispatch": {**on_cpus, "qos": "express"},
        "vision": {"partition": "accel", "qos": "express"},
        "training": {"partition": "accel", "qos": "normal", "time": "8h"},
        "analytics": {**on_cpus, "qos": "normal"},
        "fill": {**on_cpus, "qos": "scavenger"},
    }
    run_every_class()


@FOREIGN
def test_doctor_says_which_promises_a_foreign_cluster_breaks(university):
    init()
    assert "cannot preempt analytics," in problems("dispatch")
    assert "PreemptMode=REQUEUE" in problems("fill")
    assert "topology/block" in problems("training", "note")
    assert "held after 5 preemptions" in problems("cluster")
    assert "hides other users' jobs" in problems("cluster", "note")


@FOREIGN
def test_init_heeds_a_partitions_qos_and_the_features_of_a_class(university):
    sacctmgr("add qos brief MaxWall=30")
    run("sudo scontrol create PartitionName=large Nodes=himem1 QoS=brief")
    Path("logisched.toml").write_text('classes.analytics.features = ["himem"]')
    written = tomllib.loads(logisched("init", "-").stdout)["classes"]["analytics"]
    run("sudo scontrol delete PartitionName=large")
    assert (written["partition"], written["time"]) == ("large", "30m")


@FOREIGN
def test_doctor_finds_a_qos_that_is_not_the_users(university):
    Path("logisched.toml").write_text('[classes.eta]\npartition = "compute"\nqos = "dean"')
    assert "Invalid qos" in problems("eta")


@FOREIGN
def test_init_tells_a_user_with_no_account_what_to_ask_for(university):
    command = ["sudo", "-iu", "other", "logisched", "init"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Ask the cluster's administrator for an account" in result.stderr


@NO_ACCOUNTING
def test_init_and_every_class_work_without_accounting():
    classes = init()
    assert {settings["qos"] for settings in classes.values()} == {""}
    assert classes["training"] == {"partition": "graphics", "qos": "", "time": "2h"}
    assert classes["fill"]["nice"] > 0
    run_every_class()


@NO_ACCOUNTING
def test_doctor_without_accounting():
    init()
    assert "no priority over analytics" in problems("dispatch")
    assert "no accounting" in problems("cluster", "note")
    assert not problems("analytics")


@pytest.mark.login_node(release="22.05")
def test_on_an_old_slurm_plan_refuses_and_the_users_commands_work():
    assert "needs Slurm 24.05 or later, and this is 22.05" in logisched("policy", "plan").stderr
    assert init()["dispatch"]["qos"] == "dispatch"
    assert "held after 5 preemptions" in problems("cluster")
    sacctmgr("modify qos analytics set MaxTRESPerUser=cpu=1")
    job = run("sbatch --parsable -q analytics -c2 --wrap true")
    wait_until(lambda: "QoS analytics is 1 CPU" in logisched("why", job).stdout)


@pytest.mark.login_node
def test_a_cluster_under_the_policy_keeps_every_promise():
    found = json.loads(logisched("doctor", "--json").stdout)
    assert found["ok"]
    assert [each["subject"] for each in found["findings"]] == ["eta", "dispatch", "vision"]
    assert all("cannot preempt plain sbatch jobs" in each["problem"] for each in found["findings"])
    assert init()["fill"] == {
        "partition": "research-cpu",
        "gpu_partition": "research",
        "qos": "fill",
    }
    assert logisched("doctor").returncode == 0


@pytest.mark.login_node
@pytest.mark.parametrize(("setting", "value"), [("GraceTime", 120), ("PreemptExemptTime", "2:00")])
def test_doctor_notices_a_preemption_that_outlasts_the_promise(setting, value):
    sacctmgr(f"modify qos analytics set {setting}={value}")
    try:
        assert f"{setting} 120 s" in problems("dispatch")
    finally:
        sacctmgr(f"modify qos analytics set {setting}=0")


@pytest.mark.login_node
def test_doctor_is_content_once_plain_jobs_can_be_preempted():
    sacctmgr("modify qos dispatch set Preempt+=normal")
    try:
        assert not problems("dispatch", "note")
    finally:
        sacctmgr("modify qos dispatch set Preempt-=normal")


@pytest.mark.login_node
def test_doctor_finds_what_no_node_has():
    config = '[classes.vision]\ngpu_type = "b200"\n[classes.eta]\nreservation = "peak"'
    Path("logisched.toml").write_text(config)
    assert "no node in partition production has" in problems("vision")
    assert "no reservation peak" in problems("eta")


@pytest.mark.login_node
def test_init_amends_a_file_only_when_told_to():
    config = Path("logisched.toml")
    config.write_text('# Ours\n[classes.rush]\nbase = "dispatch"\npartition = "gone"  # why\n')
    assert "--update" in logisched("init").stderr
    assert "gone" in config.read_text()

    assert logisched("init", "--update").returncode == 0
    amended = config.read_text()
    assert 'partition = "research-cpu"  # why' in amended
    assert amended.startswith("# Ours")
    logisched("init", "--update")
    assert config.read_text() == amended


@pytest.mark.parametrize(
    "before",
    [
        '[clusters.west]\nbackend = "sbatch"\n[costs]\ngpu_hour = 2',
        'clusters.west.backend = "sbatch"',
        'clusters = { west = { backend = "sbatch" } }',
        "[clusters.west.classes.Fill]\r\naccount = 'old'\r\n",
    ],
)
def test_a_named_clusters_classes_go_in_its_own_table(before):
    mapping = {"fill": {"partition": "a", "qos": ""}, "eta": {"partition": "b"}}
    classes = tomllib.loads(amended_config(before, mapping, "west"))["clusters"]["west"]["classes"]
    assert {name.lower(): table for name, table in classes.items()} == mapping


@pytest.mark.parametrize(
    "before",
    [
        'classes.fill.qos = "x"\npolicy.backfill = false  # ours',
        'classes.fill.account = "x"\npolicy.backfill = false  # ours\nclasses.fill.qos = "y"',
    ],
)
def test_settings_below_dotted_classes_keep_their_meaning(before):
    mapping = {"fill": {"qos": "low"}, "eta": {"qos": "high"}}
    after = amended_config(before, mapping)
    assert tomllib.loads(after) == {"classes": mapping, "policy": {"backfill": False}}
    assert "# ours" in after
