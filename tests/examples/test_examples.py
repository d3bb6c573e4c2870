import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from logisched.testing import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
PREFECT = Path(sys.prefix, "prefect")  # apart, because it would hold back other packages

pytestmark = pytest.mark.login_node


def pipeline(*depots):
    command = [sys.executable, EXAMPLES / "pipeline.py", *depots]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    return done.returncode, done.stdout


def test_a_second_run_of_the_pipeline_joins_the_first():
    today = date.today()
    code, output = pipeline("Leeds", "Hull")
    assert code == 0
    assert output.endswith(": 123 kg\n")
    assert pipeline("Leeds", "Hull") == (0, output) or date.today() != today


def test_the_pipeline_handles_a_failure():
    expected = "Atlantis failed: KeyError('Atlantis')\nNo total today\n"
    assert pipeline("Leeds", "Atlantis") == (1, expected)


@pytest.mark.skipif(not PREFECT.exists(), reason=f"`make test` installs Prefect in {PREFECT}")
def test_a_retried_prefect_task_joins_its_job(tmp_path):
    outbox, log = tmp_path / "outbox", tmp_path / "log"
    settings = {
        "PYTHONPATH": str(PREFECT),
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    with log.open("w") as errors:
        command = [sys.executable, EXAMPLES / "prefect_flow.py", outbox]
        flow = subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=errors, text=True
        )
    with flow:
        # A task fails after its job has run, for as long as the outbox is missing.
        wait_until(lambda: "Retry 1/5" in log.read_text() or flow.poll() is not None, timeout=330)
        outbox.mkdir()
        assert flow.communicate()[0].strip() == "123", log.read_text()

    assert "FileNotFoundError" in log.read_text()
    names = subprocess.check_output(["squeue", "-h", "--states=all", "-o", "%j"], text=True)
    assert sorted(name for name in names.split() if name.startswith("weigh-")) == [
        "weigh-north",
        "weigh-south",
    ]
