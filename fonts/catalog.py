"""Finding font files and reading their metadata."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from fontTools.ttLib import TTCollection, TTFont

from inkmill.shards import Attribution, InkmillError
from inkmill.shards.storage.files import compute_file_sha256, list_files_recursively

DEFAULT_FONT_FAMILIES = (
    *("caveat", "dancing_script", "delius", "great_vibes", "indie_flower", "kalam"),
    *("pacifico", "satisfy", "shadows_into_light", "yellowtail", "zeyada"),
)
FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc", ".woff", ".woff2")
# The legible range of each registered variation axis. Custom axes are not varied, since their effect is arbitrary.
_LEGIBLE_AXIS_RANGES = {"wght": (300, 700), "wdth": (75, 125), "slnt": (-20, 20), "ital": (0, 1)}
_LICENCE_NAME_IDS = (0, 13, 14)  # These entries of the `name` table hold the copyright, the licence and its URL.
_MAX_NOTICE_LENGTH = 300
_PANOSE_SYMBOL_FAMILY = 5
_IBM_SYMBOLIC_CLASS = 12

Axes = tuple[tuple[str, float], ...]  # The tags and values of the variation axes that differ from their defaults.


class InvalidFontError(InkmillError):
    """A font file that fontTools or FreeType cannot parse."""


@dataclass(frozen=True)
class Font:
    """A picklable reference to one font face. Each worker opens the file itself.

    Attributes:
        name: The stem of the file name, followed by "#" and `face_index` for a face of a collection.
        source: The path of the font file, or the content of a font that was built in memory.
        sha256: The digest of the font file.
        licence: The copyright and licence notices of the font.
        face_index: The index of the face within a collection.
        instances: The axis settings in which the font is rendered. The first is the default instance.
        is_symbolic: Whether the `OS/2` table declares a symbol font.
        has_centre_lines: Whether the outlines are centre lines, which must be stroked with a pen.
    """

    name: str
    source: Path | bytes
    sha256: str
    licence: str = ""
    face_index: int = 0
    instances: tuple[Axes, ...] = ((),)
    is_symbolic: bool = False
    has_centre_lines: bool = False

    @property
    def attribution(self) -> Attribution:
        """The manifest entry that credits this font."""
        return Attribution(kind="font", name=self.name, sha256=self.sha256, licence=self.licence)

    def load_sfnt(self) -> Path | bytes:
        """Return the path or the content of the font as SFNT. WOFF is decompressed, since HarfBuzz cannot read it."""
        if isinstance(self.source, bytes) or "woff" not in self.source.suffix.lower():
            return self.source
        buffer = io.BytesIO()
        with TTFont(self.source, recalcBBoxes=False, recalcTimestamp=False) as font:
            font.flavor = None
            font.save(buffer)
        return buffer.getvalue()


def find_font_files(sources: Sequence[str]) -> list[Path]:
    """Return the distinct font files of `sources`, each of which is a file, a directory or "default".

    The files are sorted by name, so their order is independent of their directories.
    """
    font_paths: list[Path] = []
    for source in sources:
        path = Path(source).expanduser()
        if source == "default":
            font_paths += map(_find_packaged_font, DEFAULT_FONT_FAMILIES)
        elif path.is_file():
            font_paths.append(path)
        elif directory_fonts := _list_font_files(path):
            font_paths += directory_fonts
        else:
            problem = "holds no font file" if path.is_dir() else "does not exist"
            raise InkmillError(f"{source} {problem}; --fonts takes a file, a directory, 'default' or 'unifont'")
    unique_paths = {path.resolve(): path for path in font_paths}.values()
    return sorted(unique_paths, key=lambda path: (path.name, path))


def read_fonts(path: Path) -> list[Font]:
    """Return the faces in the font file `path`. Raise `InvalidFontError` if it cannot be parsed."""
    try:
        checksum = compute_file_sha256(path)
        with path.open("rb") as file:
            is_collection = file.read(4) == b"ttcf"
            file.seek(0)
            if not is_collection:
                return [_read_face_metadata(TTFont(file, lazy=True), path.stem, path, checksum, face_index=0)]
            return [
                _read_face_metadata(face, f"{path.stem}#{face_index}", path, checksum, face_index)
                for face_index, face in enumerate(TTCollection(file, lazy=True).fonts)
            ]
    except Exception as error:  # fontTools raises arbitrary exception types for a damaged table.
        raise InvalidFontError(f"{path.name}: {error}") from error


def _find_packaged_font(family: str) -> Path:
    """Return the regular style of the installed font package of `family`, or else its first file."""
    paths = _list_font_files(Path(str(files(f"fontpkg_{family}"))))
    return next((path for path in paths if "Regular" in path.name), paths[0])


def _list_font_files(directory: Path) -> list[Path]:
    return [path for path in list_files_recursively(directory) if path.suffix.lower() in FONT_SUFFIXES]


def _read_face_metadata(face: TTFont, name: str, path: Path, checksum: str, face_index: int) -> Font:
    return Font(
        name=name,
        source=path,
        sha256=checksum,
        licence=_read_licence(face),
        face_index=face_index,
        instances=_list_instances(face),
        is_symbolic=_is_declared_symbolic(face),
    )


def _list_instances(face: TTFont) -> tuple[Axes, ...]:
    """Return the default instance of `face`, and one for each end of the legible range of each of its axes."""
    instances: list[Axes] = [()]
    for axis in face["fvar"].axes if "fvar" in face else ():
        legible_range = _LEGIBLE_AXIS_RANGES.get(axis.axisTag, ())
        bounds = {min(max(bound, axis.minValue), axis.maxValue) for bound in legible_range}
        instances += [((axis.axisTag, value),) for value in sorted(bounds - {axis.defaultValue})]
    return tuple(instances)


def _read_licence(face: TTFont) -> str:
    if "name" not in face:
        return ""
    notices = (face["name"].getDebugName(name_id) for name_id in _LICENCE_NAME_IDS)
    return " ".join(word for notice in notices if notice for word in notice[:_MAX_NOTICE_LENGTH].split())


def _is_declared_symbolic(face: TTFont) -> bool:
    os2_table = face.get("OS/2")
    if not os2_table:
        return False
    family_class = os2_table.sFamilyClass >> 8
    return bool(os2_table.panose.bFamilyType == _PANOSE_SYMBOL_FAMILY or family_class == _IBM_SYMBOLIC_CLASS)
