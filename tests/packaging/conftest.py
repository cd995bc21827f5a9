import pytest


@pytest.fixture(autouse=True)
def _no_bytecode(monkeypatch):
    """Most of pip's time would go to compiling modules that no test imports."""
    monkeypatch.setenv("PIP_COMPILE", "0")
