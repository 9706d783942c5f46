import pytest

from citasks.core.base.providers import Provider


@pytest.fixture(autouse=True)
def outside_any_pipeline(monkeypatch):
    for name in Provider.run_variables:
        monkeypatch.delenv(name, raising=False)
