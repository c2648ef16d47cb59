import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.option.asyncio_mode = "auto"  # the conformance suite's coroutines have no mark
