"""Fixtures that several test files share, and the rule that nothing skips."""

import pytest

from harness import process
from harness.engines import LlamaCpp, Ollama
from harness.mock import MockEngine
from harness.sidecar import Sidecar


@pytest.fixture
def mock_engine():
    with MockEngine() as engine:
        yield engine


@pytest.fixture
def sidecar(mock_engine):
    """toktach with its defaults, in front of `mock_engine`."""
    with Sidecar("--upstream", mock_engine.url) as running:
        yield running


@pytest.fixture(scope="module")
def llama_cpp():
    with LlamaCpp() as engine:
        yield engine


@pytest.fixture(scope="module")
def ollama_engine():
    with Ollama() as engine:
        yield engine


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"this tier allows no skipped or expected failure: {report.longrepr}"
    if report.failed:
        report.sections += [(f"log of {each.name} ({each.pid})", each.log_tail()) for each in process.running]
    return report
