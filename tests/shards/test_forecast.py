"""The forecast of a long run's duration and size."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards.building import build, forecast
from inkmill.shards.building.forecast import LONG_RUN_SECONDS, log_forecast


def test_short_run_logs_no_forecast(tmp_path, caplog):
    log_forecast(LONG_RUN_SECONDS, 5e6, 1, tmp_path)
    assert not caplog.messages


@pytest.mark.parametrize(("worker_count", "expected_duration"), [(4, "30 minutes"), (None, "2.0 hours")])
def test_forecast_states_size_and_duration(tmp_path, caplog, worker_count, expected_duration):
    log_forecast(7200, 5e6, worker_count, tmp_path)
    (message,) = caplog.messages
    assert "5 MB" in message
    assert expected_duration in message
    assert "free" not in message


def test_forecast_states_insufficient_free_space(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(forecast.shutil, "disk_usage", lambda directory: SimpleNamespace(free=3e6))
    log_forecast(7200, 5e6, 1, tmp_path)
    assert "3 MB" in caplog.text


def test_forecast_scales_by_sample_count_and_not_shard_count(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "log_forecast", Mock())
    make(tmp_path, Recipe(count=104, shard_size=100, test=0.02), workers=1)  # The shards have 100, 2 and 2 samples.
    build.log_forecast.assert_called_once()
    _, byte_count, _, _ = build.log_forecast.call_args.args
    assert byte_count == pytest.approx(sum(path.stat().st_size for path in tmp_path.glob("*.tar")), rel=0.05)
