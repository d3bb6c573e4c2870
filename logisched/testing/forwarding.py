"""Run `login_node` tests in a second pytest inside a mini cluster, and report them in this one.

The tests of one module that ask for the same setup share a fresh cluster, and run in one go.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from logisched.model.errors import MissingExtra
from logisched.testing import on_login_node
from logisched.testing.errors import NoContainers

if TYPE_CHECKING:
    from logisched.testing import MiniCluster, Setup

_EXCHANGE = "LOGISCHED_TEST_EXCHANGE"  # A folder with the tests to run, and then their reports.
_HOLDS_ENGINE = pytest.StashKey[bool]()


def plugin_for_this_side() -> object:
    """The hooks for a pytest on the host, or for one on the login node."""
    if not on_login_node():
        return _Host()
    exchange = os.environ.pop(_EXCHANGE, None)
    return _Forwarded(Path(exchange)) if exchange else _StartedByHand()


@contextmanager
def cluster_for_tests(setup: "Setup", config: pytest.Config) -> Iterator["MiniCluster"]:
    """A fresh cluster. Where none can run the test is skipped, but in CI it fails."""
    if on_login_node():
        pytest.skip("this test starts a cluster, so it runs on the host")
    with ExitStack() as stack:
        with _skip_without_containers():
            from logisched.testing import MiniCluster

            _hold_engine(config)
            cluster = stack.enter_context(MiniCluster.temporary(setup, share=[config.rootpath]))
        yield cluster


@contextmanager
def _skip_without_containers() -> Iterator[None]:
    try:
        yield
    except (MissingExtra, NoContainers) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"no mini cluster: {error}")


def _hold_engine(config: pytest.Config) -> None:
    """Keep a private engine up until the session ends, not only until this cluster does."""
    from logisched.testing import engine, private_engine

    if _HOLDS_ENGINE not in config.stash:
        held = ExitStack()
        config.add_cleanup(held.close)
        held.callback(private_engine.stop_if_idle)
        held.enter_context(engine.engine_in_use())
        config.stash[_HOLDS_ENGINE] = True


class _Batch:
    """The tests that share one cluster."""

    def __init__(self, config: pytest.Config, path: Path, setup: dict[str, Any]) -> None:
        self.config, self.path, self.setup = config, path, setup
        self.node_ids: list[str] = []
        self._reports: list[dict[str, Any]] | BaseException | None = None
        self._output = ""

    def reports(self, node_id: str) -> list[dict[str, Any]]:
        """A test's set-up, call and teardown reports. The first to ask waits for the batch."""
        if self._reports is None:
            try:
                self._reports = self._run()
            except (Exception, pytest.skip.Exception) as error:
                self._reports = error  # Or each test would wait for the same failure again.
        if isinstance(self._reports, BaseException):
            raise self._reports
        reports = [report for report in self._reports if report["node_id"] == node_id]
        if not reports or reports[-1]["when"] != "teardown":
            pytest.fail(f"pytest on the login node did not finish:\n{self._output}", pytrace=False)
        return reports

    def _run(self) -> list[dict[str, Any]]:
        with _skip_without_containers():
            from logisched.testing import Setup

        with (
            tempfile.TemporaryDirectory() as exchange,
            cluster_for_tests(Setup(**self.setup), self.config) as cluster,
        ):
            Path(exchange, "tests.json").write_text(json.dumps(self.node_ids))
            (reports := Path(exchange, "reports.jsonl")).touch()
            result = cluster.run(self._command(exchange), env={_EXCHANGE: exchange}, check=False)
            self._output = (result.stdout + result.stderr)[-5000:]
            return [json.loads(line) for line in reports.read_text().splitlines()]

    def _command(self, exchange: str) -> list[str]:
        config = self.config
        command = ["env", "-uPYTEST_XDIST_WORKER", "-uPYTEST_ADDOPTS", "python", "-m", "pytest"]
        command += [str(self.path), "-plogisched.testing.plugin", f"-ocache_dir={exchange}/cache"]
        command += [f"--rootdir={config.rootpath}"]
        command += [f"--config-file={config.inipath}"] if config.inipath else []
        command += [f"--tb={config.option.tbstyle}", f"--import-mode={config.option.importmode}"]
        # The host has chosen and spread the tests, whatever the project's addopts say.
        command += ["-k", "", "-m", ""]
        return [*command, "-n0"] if hasattr(config.option, "numprocesses") else command


class LoginNodeTest(pytest.Item):
    """Stands on the host for a test that runs on the login node."""

    batch: _Batch

    def runtest(self) -> None:
        reports = self.batch.reports(self.nodeid)
        self.user_properties.append(("seconds", sum(report["seconds"] for report in reports)))
        for title, text in dict(each for report in reports for each in report["sections"]).items():
            self.add_report_section("login node", title.removeprefix("Captured "), text)
        if failures := [report["text"] for report in reports if report["outcome"] == "failed"]:
            pytest.fail("\n".join(failures), pytrace=False)
        for report in reports:
            if report["outcome"] == "skipped":
                (pytest.xfail if report["expected"] else pytest.skip)(report["text"])

    def _traceback_filter(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:
        return excinfo.traceback.cut(path=__file__)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class _Host:
    @pytest.hookimpl(trylast=True)  # After -k and -m have chosen.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        batches: dict[tuple[Path, str], _Batch] = {}
        for index, item in enumerate(items):
            if (marker := item.get_closest_marker("login_node")) is None:
                continue
            if marker.args:
                raise pytest.UsageError(f"{item.nodeid}: login_node takes only named arguments")
            batch = _Batch(config, item.path, dict(marker.kwargs))
            batch = batches.setdefault((item.path, repr(marker.kwargs)), batch)
            batch.node_ids.append(item.nodeid)
            items[index] = stand_in = LoginNodeTest.from_parent(item.parent, name=item.name)  # type: ignore[arg-type]
            stand_in.batch = batch
            if config.pluginmanager.hasplugin("timeout"):
                stand_in.add_marker(pytest.mark.timeout(0))  # The login node times each test.


class _Forwarded:
    def __init__(self, exchange: Path) -> None:
        self._exchange = exchange

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = set(json.loads((self._exchange / "tests.json").read_text()))
        items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        skip = report.longrepr if isinstance(report.longrepr, tuple) else None
        text = skip[2].removeprefix("Skipped: ") if skip else report.longreprtext
        entry = {
            "node_id": report.nodeid,
            "when": report.when,
            "outcome": report.outcome,
            "expected": hasattr(report, "wasxfail"),
            "text": getattr(report, "wasxfail", text),
            "sections": report.sections,
            "seconds": report.duration,
        }
        with (self._exchange / "reports.jsonl").open("a") as file:
            print(json.dumps(entry), file=file)


class _StartedByHand:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if (marker := item.get_closest_marker("login_node")) and marker.kwargs:
            pytest.skip("this test needs a cluster of its own: run pytest on the host")
