"""The `deployment` fixture. pytest loads this in every run, so it imports the rest only when the fixture is used."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from deployer.protocol.reports import Report


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("artisan-deployer")
    group.addoption("--deploy-config", help="The settings file. Default: the nearest deploy.toml.")
    group.addoption("--deploy-stage", help="The [stages.NAME] of deploy.toml to use.")


class Deployment:
    """The site that deploy.toml describes. Each call looks at the servers anew."""

    def __init__(self, config: str | None, stage: str | None) -> None:
        from deployer.config.load import load

        self._config, self._stage = config, stage
        self.path: str = load(config, stage).config.path

    def verify(self, wait: float = 0) -> "Report":
        from deployer import api

        return api.verify(self._config, stage=self._stage, wait=wait)

    def assert_workers_on_live_release(self, at_least: int = 1, wait: float = 0) -> "Report":
        """Fail unless `verify` passes, with at least that many queue workers over all hosts."""
        __tracebackhide__ = True
        from deployer.output.reports import last_line, ready_workers, worker_table

        report = self.verify(wait)
        table = "".join(f"\n{'  '.join(row)}" for row in worker_table(report)[1])
        if not report.ok:
            raise AssertionError(last_line(report) + table)
        if ready_workers(report) < at_least:
            raise AssertionError(f"Expected at least {at_least} workers, and found {ready_workers(report)}.{table}")
        return report


@pytest.fixture(scope="session")
def deployment(pytestconfig: pytest.Config) -> Deployment:
    """The deployed site, for asserting that its workers run the live release."""
    return Deployment(pytestconfig.getoption("deploy_config"), pytestconfig.getoption("deploy_stage"))
