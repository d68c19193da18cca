"""Fixtures that every end-to-end test shares."""
import os
from pathlib import Path

import pytest

from harness import BUILD, scratch_box


def pytest_collection_modifyitems(config, items):
    """Each pass leaves out what belongs to the other; nothing is ever skipped."""
    unwanted = {"user_only" if os.geteuid() == 0 else "root_only"}
    if "slow" not in config.getoption("markexpr"):
        unwanted.add("slow")
    if "portero.machine" not in Path("/proc/cmdline").read_text().split():
        unwanted.add("machine")
    if not (BUILD / "releases").exists():
        unwanted.add("history")
    items[:] = [item for item in items if not unwanted & {m.name for m in item.iter_markers()}]
    for item in items:  # only so that a test that hangs says where
        item.add_marker(pytest.mark.timeout(3600 if item.get_closest_marker("slow") else 300))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skipped test is a failure in CI: {report.longrepr}"


@pytest.fixture
def box():
    with scratch_box() as made:
        yield made
