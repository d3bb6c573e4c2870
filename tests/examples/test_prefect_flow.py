import os
import subprocess
import sys
from pathlib import Path

import pytest

from logisched.testing import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "prefect_flow.py"
PREFECT = Path(sys.prefix, "prefect")  # apart, because it would hold back other packages

pytestmark = [
    pytest.mark.login_node,
    pytest.mark.skipif(not PREFECT.exists(), reason=f"`make test` installs Prefect in {PREFECT}"),
]


def test_a_retried_task_joins_its_job(tmp_path):
    outbox, log = tmp_path / "outbox", tmp_path / "log"
    settings = {
        "PYTHONPATH": str(PREFECT),
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    with log.open("w") as errors:
        command = [sys.executable, EXAMPLE, outbox]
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
    assert sorted(names.split()) == ["weigh-north", "weigh-south"]
