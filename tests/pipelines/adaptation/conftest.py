"""Fixtures for all tests of `inkmill adapt`."""

import pytest


@pytest.fixture(autouse=True)
def shorten_language_text(monkeypatch):
    """Sample 200 lines from a language's word list, since the default of 20,000 takes seconds in each run."""
    monkeypatch.setattr("inkmill.generators.text.lines._SAMPLED_LINE_COUNT", 200)
