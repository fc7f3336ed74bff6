"""`inkmill init`: the files of a DVC project, and its links to the installed package."""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import chdir
from itertools import count
from pathlib import Path

from dvc.config import Config as DvcConfig

from inkmill.pipelines.project.graph import GRAPH_FILE, open_repository
from inkmill.pipelines.project.params import PARAMS_FILE, USER_FONTS_DIRECTORY
from inkmill.shards import InkmillError
from inkmill.shards.storage.files import write_atomic

PRESETS_DIRECTORY = Path(__file__).resolve().parents[1] / "presets"
PLACEHOLDER_INPUT_FILE = Path("inputs/none")
ARCHETYPE_EDITS_DIRECTORY = Path("inputs/archetypes")
_LINKS_DIRECTORY = Path(".inkmill")
_VERSION_FILE = "version.txt"
_REMOTE_NAME = "inkmill"
_GITIGNORE_LINES = "/data/*", "!/data/metrics", f"/{_LINKS_DIRECTORY}/bin"
_IGNORE_CONTENTS = "# Git ignores them, unless you add them with `git add --force`.\n*\n!.gitignore\n!*.dvc\n"
# DVC needs every dependency to exist, and git keeps no empty directory.
_PLACEHOLDERS = {
    PLACEHOLDER_INPUT_FILE: "This is the dependency of an entry in params.yaml that reads none of your files.\n",
    USER_FONTS_DIRECTORY / ".gitignore": f"# Your font files go here.\n{_IGNORE_CONTENTS}",
    ARCHETYPE_EDITS_DIRECTORY / ".gitignore": f"# Your bitmaps go here, in archetypes.json.\n{_IGNORE_CONTENTS}",
}
# The project's own files, and the outputs that DVC deletes before their stage runs. All other outputs persist.
_RESERVED_PATTERNS = (
    *("dvc.yaml", "params.yaml", "data/fonts/coverage.json", "data/checks/*", "data/real/README.txt"),
    *(f"data/metrics/{name}" for name in ("pretrain.json", "train-*", "adapt-*", "htr-*", "evaluate-*")),
)


def init_project(directory: Path, preset: str | None) -> None:
    """Create a project in `directory`, or link the one that is there to this installation.

    Args:
        directory: The project's root.
        preset: The params.yaml to write. None keeps an existing project's, and gives a new project the quick one.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with chdir(directory):
        if not is_project():
            _create_project(directory)
        if preset or not PARAMS_FILE.exists():
            _write_preset(preset or "quick")
        link_installation()
        prepare_outputs()


def is_project() -> bool:
    """Return whether the working directory is the root of a project."""
    return GRAPH_FILE.exists() and os.path.lexists(_LINKS_DIRECTORY / _VERSION_FILE)


def is_old_project() -> bool:
    """Return whether the working directory is the root of a project that inkmill 0.8 or older made."""
    return GRAPH_FILE.exists() and b"inkmill stage" in GRAPH_FILE.read_bytes()


def write_graph() -> None:
    """Write dvc.yaml to the working directory, and register the remote that it names."""
    write_atomic(GRAPH_FILE, (PRESETS_DIRECTORY / "graph.yaml").read_bytes())
    with DvcConfig(".dvc").edit("repo") as config:
        config["remote"][_REMOTE_NAME] = {"url": str(_LINKS_DIRECTORY)}
    gitignore = Path(".gitignore")
    lines = gitignore.read_text("utf-8").splitlines() if gitignore.exists() else []
    lines += [line for line in _GITIGNORE_LINES if line not in lines]
    write_atomic(gitignore, "".join(f"{line}\n" for line in lines))


def link_installation() -> None:
    """Point the project in the working directory at the running installation, and restore its placeholder inputs.

    The `check` stage depends on `remote://inkmill/version.txt`. The shared DVC config resolves it to a copy in git, so
    a clone is up to date. The local config resolves it to the installed file, so an upgrade makes the stages stale.
    """
    _LINKS_DIRECTORY.mkdir(exist_ok=True)
    scripts_link = _LINKS_DIRECTORY / "bin"
    scripts_link.unlink(missing_ok=True)
    scripts_link.symlink_to(sysconfig.get_path("scripts"))
    if not (_LINKS_DIRECTORY / _VERSION_FILE).is_symlink():  # In the checkout it links to the package's own file.
        write_atomic(_LINKS_DIRECTORY / _VERSION_FILE, (PRESETS_DIRECTORY / _VERSION_FILE).read_bytes())
    with DvcConfig(".dvc").edit("local") as config:
        config["remote"][_REMOTE_NAME] = {"url": str(PRESETS_DIRECTORY)}
    for path, text in _PLACEHOLDERS.items():
        if not os.path.lexists(path if path == PLACEHOLDER_INPUT_FILE else path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")


def prepare_outputs() -> None:
    """Write the outputs of the check stages, and create every output directory on which another stage depends.

    `dvc repro --dry` fails on a dependency that does not exist yet.
    """
    version = (PRESETS_DIRECTORY / _VERSION_FILE).read_text("utf-8").strip()
    files = {
        "data/checks/settings.txt": f"inkmill {version}, with the source checksum {_compute_source_checksum()}\n",
        "data/checks/corpora.txt": "The long stages depend on this file, so that the corpora are checked first.\n",
        "data/real/README.txt": "Each directory here is an imported corpus.\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(Path(name), text)
    with open_repository() as repository:
        stages = repository.index.stages
        outputs = {Path(output.fs_path) for stage in stages for output in stage.outs}
        for path in {Path(dependency.fs_path) for stage in stages for dependency in stage.deps}:
            if not path.suffix and any(output.is_relative_to(path) for output in outputs):
                path.mkdir(parents=True, exist_ok=True)


def move_to_backup(path: Path) -> Path:
    """Rename `path` to the first unused name of the form `<name>.superseded[-N]`, and return the new path."""
    suffixes = (".superseded" if index == 1 else f".superseded-{index}" for index in count(1))
    backups = (path.with_name(path.name + suffix) for suffix in suffixes)
    return path.rename(next(backup for backup in backups if not backup.exists()))


def run_dvc(*arguments: str) -> None:
    """Run DVC in the working directory, with its output shown."""
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    if subprocess.run([sys.executable, "-m", "dvc", *arguments], check=False, env=environment).returncode:
        raise InkmillError(f"`dvc {' '.join(arguments)}` failed in {Path.cwd()}")


def _create_project(directory: Path) -> None:
    if is_old_project():
        raise InkmillError(f"{directory} is a project of inkmill 0.8 or older; run `inkmill upgrade` in it")
    if existing := [str(path) for pattern in _RESERVED_PATTERNS for path in Path().glob(pattern)]:
        raise InkmillError(f"{directory} already has {' and '.join(existing)}; choose another directory")
    if not Path(".dvc").exists():
        subprocess.run(["git", "init", "--quiet"], check=True)
        run_dvc("init", "--quiet")
        Path(".dvc/config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    write_graph()


def _write_preset(preset: str) -> None:
    """Replace params.yaml, keeping its `iam.root`. A file with any other edit is moved to a backup."""
    root_line = re.compile(r"^  root:.*$", re.MULTILINE)
    text = (PRESETS_DIRECTORY / f"{preset}.yaml").read_text("utf-8")
    if PARAMS_FILE.exists():
        previous_text = PARAMS_FILE.read_text("utf-8", "replace")
        if previous_root := root_line.search(previous_text):
            text = root_line.sub(lambda _: previous_root[0], text)
        presets = (root_line.sub("", path.read_text("utf-8")) for path in PRESETS_DIRECTORY.glob("*.yaml"))
        if root_line.sub("", previous_text) not in presets:
            print(f"The previous settings are in {move_to_backup(PARAMS_FILE)}.")
    write_atomic(PARAMS_FILE, text)


def _compute_source_checksum() -> str:
    """Return a digest of the installed source files and shipped weights."""
    digest = hashlib.sha256()
    for package in "shards", "fonts", "generators", "pipelines":
        for path in sorted((PRESETS_DIRECTORY.parents[1] / package).rglob("*")):
            if path.suffix in (".py", ".safetensors"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
