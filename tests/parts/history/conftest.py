from tests.core.reports.conftest import outside_any_pipeline  # noqa: F401
