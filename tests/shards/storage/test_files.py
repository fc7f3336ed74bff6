"""Recursive listing of directories that contain symbolic links."""

import pytest

from inkmill.shards.storage.files import list_files_recursively


@pytest.fixture
def corpus(tmp_path):
    for name in ("corpus/vol1/a.png", "vol2/b.png", "unrelated/c.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "corpus/vol2").symlink_to("../vol2")
    return tmp_path / "corpus"


def list_names(directory):
    return [path.relative_to(directory).as_posix() for path in list_files_recursively(directory)]


def test_linked_subdirectory_is_listed(corpus):
    assert list_names(corpus) == ["vol1/a.png", "vol2/b.png"]


@pytest.mark.parametrize(
    ("link", "target"),
    [("alias", "vol1"), ("vol3", "vol2"), ("self", "."), ("up", ".."), ("vol2/back", "../corpus"), ("vol2/up", "..")],
)
def test_link_to_an_ancestor_or_to_a_listed_directory_adds_no_file(corpus, link, target):
    (corpus / link).symlink_to(target)
    assert list_names(corpus) == ["vol1/a.png", "vol2/b.png"]
