"""Finding the image file that an XML file or a table refers to."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from inkmill.pipelines.corpora.entry import InvalidSampleError
from inkmill.pipelines.corpora.sources import fold_file_name
from inkmill.shards import InkmillError
from inkmill.shards.images import find_images


class ImageMatch(NamedTuple):
    """A candidate for a page's image. Of several matches, the greatest tuple is the most likely.

    Attributes:
        common_prefix_length: The number of leading directories that `path` shares with the XML file's path.
        common_suffix_length: The number of trailing directories that `path` shares with the name in the XML.
        is_exact_name: Whether the file extension matches too.
        path: The image file.
    """

    common_prefix_length: int
    common_suffix_length: int
    is_exact_name: bool
    path: Path


class ImageIndex:
    """An index of the images under `directory`, so that none of `xml_paths` can refer to a file outside the source.

    All paths are absolute. A symbolic link below the source is not resolved, so it counts as a subdirectory.
    """

    def __init__(self, directory: Path, xml_paths: Sequence[Path]) -> None:
        self._directory = directory
        self._xml_ancestors = {ancestor for xml_path in xml_paths for ancestor in xml_path.parents}
        self._paths_by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in find_images(directory):
            self._paths_by_stem[fold_file_name(path.stem)].append(path)

    def find_image(self, image_name: str, xml_path: Path, is_relative_path: bool) -> ImageMatch:
        """Return the best match for the image that the file `xml_path` calls `image_name`.

        Exports get converted and moved, so the extension may differ. The directories may differ too, unless
        `is_relative_path` is set.

        Raises:
            InvalidSampleError: No image matches.
            InkmillError: Several images match equally well.
        """
        requested_path = PureWindowsPath(image_name)
        requested_directories = _list_directories_reversed(requested_path)
        candidates = self._paths_by_stem.get(fold_file_name(requested_path.stem), [])
        if not candidates and not is_relative_path:
            candidates = self._paths_by_stem.get(fold_file_name(xml_path.stem), [])
        # Different manuscripts have the same page names, so an image that is nearer to other XML files is theirs.
        unrelated_directories = self._xml_ancestors.difference(xml_path.parents)
        matches = []
        for path in candidates:
            suffix_length = _count_common_prefix(_list_directories_reversed(path), requested_directories)
            is_flattened = path.parent in (self._directory, self._directory / "images")
            is_compatible = not is_relative_path or suffix_length == len(requested_directories) or is_flattened
            if is_compatible and unrelated_directories.isdisjoint(path.parents):
                prefix_length = _count_common_prefix(path.parent.parts, xml_path.parts)
                is_exact_name = fold_file_name(path.name) == fold_file_name(requested_path.name)
                matches.append(ImageMatch(prefix_length, suffix_length, is_exact_name, path))
        if not matches:
            raise InvalidSampleError("missing image")
        best_match, *other_matches = sorted(matches, reverse=True)
        if other_matches and other_matches[0][:3] == best_match[:3]:
            raise InkmillError(
                f"{xml_path} matches both {best_match.path} and {other_matches[0].path};"
                " pass the correct directory as --images"
            )
        return best_match


class FileResolver:
    """A resolver of paths that were typed on a system with another Unicode normal form, or that ignores case."""

    def __init__(self) -> None:
        self._index_directory = cache(_index_directory)

    def resolve_file(self, path: Path) -> Path | None:
        """Return the file that `path` names, or None if no file or several files match."""
        if path.is_file():
            return path
        resolved_path = Path(path.anchor)
        for name in path.relative_to(resolved_path).parts:
            if (resolved_path / name).exists():
                resolved_path /= name
                continue
            matches = self._index_directory(resolved_path).get(fold_file_name(name), [])
            if len(matches) != 1:
                return None
            resolved_path = matches[0]
        return resolved_path if resolved_path.is_file() else None


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    """Return the children of `directory` by their folded names."""
    paths_by_name = defaultdict(list)
    if directory.is_dir():
        for path in directory.iterdir():
            paths_by_name[fold_file_name(path.name)].append(path)
    return paths_by_name


def _list_directories_reversed(path: PurePath) -> list[str]:
    """Return the folded names of the directories in `path`, from the innermost to the outermost."""
    return [fold_file_name(name) for name in reversed(path.parent.parts)]


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))
