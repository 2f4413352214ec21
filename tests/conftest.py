import sys

import pytest
from hypothesis import settings

settings.register_profile(
    "ringway", derandomize=True, deadline=None, database=None, max_examples=60
)
settings.load_profile("ringway")


@pytest.fixture(autouse=True)
def _records_stay_out_of_the_users_home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data-home"))


@pytest.fixture(autouse=True)
def _a_tasks_folder_leaves_the_path(monkeypatch):
    """Loading a task's file adds it, and ranks that start later would inherit it."""
    monkeypatch.setattr(sys, "path", sys.path[:])
