"""Archives are extracted only within the size limits, and only into their temporary directory."""

import tarfile
import tempfile
import zipfile
from contextlib import suppress

import pytest

from inkmill.pipelines.corpora import sources
from inkmill.shards import InkmillError


@pytest.fixture(params=["zip", "tar"])
def archive_path(request, tmp_path):
    """An archive with three members of 10 bytes, of which one has a path outside the archive's root."""
    (tmp_path / "member").write_text("ten bytes.")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zip_file, tarfile.open(tmp_path / "a.tar", "w") as tar_file:
        for name in ("first", "second", "../outside"):
            zip_file.writestr(name, "ten bytes.")
            tar_file.add(tmp_path / "member", name)
    return tmp_path / f"a.{request.param}"


@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_ARCHIVE_BYTES", 15), ("MAX_ARCHIVE_MEMBER_COUNT", 1)])
def test_archive_over_a_limit_raises_error(archive_path, monkeypatch, limit_name, limit):
    monkeypatch.setattr(sources, limit_name, limit)
    with pytest.raises(InkmillError, match="unpack"), sources.extract_archives([archive_path]):
        pass


def test_member_is_not_extracted_outside_the_temporary_directory(archive_path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # A zip member is moved inside the directory, and a tar member is an error.
    with suppress(InkmillError), sources.extract_archives([archive_path]) as directory:
        assert (directory / "outside").exists()
    assert not (tmp_path / "outside").exists()
