"""The objects in the files, folders and kustomizations that a user names."""

import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path, PosixPath
from typing import Any

from extender.config.documents import read_documents
from extender.config.files import MAX_BYTES, check_size, files_in, name_of, read_file
from extender.config.templates import group_of
from extender.config.validation import misspelt
from extender.model.errors import InputError
from extender.model.kinds import WORKLOAD_KINDS

Placed = tuple[str, dict[str, Any]]  # This is an object, after the place that it came from.

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_KUSTOMIZE_GROUP = "kustomize.config.k8s.io"


class Kustomization(PosixPath):
    """A folder that kustomize is to build."""


def manifest_files(paths: Sequence[Path], *, recursive: bool = False) -> list[Path]:
    """Refuses a kustomization, whose files are not what would be applied."""
    files = list(files_in(paths, recursive=recursive))
    folders = {each.parent for each in set(files) - set(paths)}
    for path in sorted({*files, *(folder / "Kustomization" for folder in folders)}):
        if path.name in _KUSTOMIZATIONS and path.is_file():
            documents = read_documents(read_file(path), str(path), last_key_wins=True)
            # Flux has a kind of the same name, which is an ordinary object.
            if any(isinstance(each, dict) and group_of(each) in ("", _KUSTOMIZE_GROUP) for each in documents):
                cure = f"-k {shlex.quote(str(path.parent))}"
                raise InputError(f"{path}: a kustomization has to be built: give {cure} in place of -f")
    return files


def read_objects(paths: Sequence[Path]) -> list[Placed]:
    built = [(_build(path), path) for path in paths if isinstance(path, Kustomization)]
    plain = manifest_files([path for path in paths if not isinstance(path, Kustomization)])
    objects = [each for data, path in built for each in _objects(data, str(path))]
    return objects + [each for path in plain for each in _objects(read_file(path), name_of(path))]


def _build(folder: Path) -> bytes:
    if not folder.is_dir():
        raise InputError(f"-k {folder}: not a folder")
    try:
        done = subprocess.run(
            ["kubectl", "kustomize", folder.absolute()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        cure = "install it, or pipe `kustomize build` to -f -"
        raise InputError(f"-k needs kubectl: {error.strerror} ({cure})") from None
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split()).removeprefix("error: ")
        raise InputError(f"-k {folder}: {cause[:1000]}")
    check_size(len(done.stdout), MAX_BYTES, str(folder))
    return done.stdout


def _objects(data: bytes, source: str) -> Iterator[Placed]:
    documents = read_documents(data, source, last_key_wins=True)
    for number, document in enumerate(documents, 1):
        yield from _flatten(document, f"{source}: document {number}" if len(documents) > 1 else source)


def _flatten(value: Any, place: str, implied_kind: str = "") -> Iterator[Placed]:
    manifest = {"kind": "List", "items": value} if isinstance(value, list) else value
    kind = manifest.get("kind") or implied_kind if isinstance(manifest, dict) else None
    if not kind or not isinstance(kind, str):
        raise InputError(f"{place}: not a Kubernetes object: it has no kind")
    if meant := misspelt(kind, [each.value for each in WORKLOAD_KINDS]):
        raise InputError(f"{place}: kind: {kind} is unknown (did you mean {meant}?)")
    if group_of(manifest) == _KUSTOMIZE_GROUP:
        raise InputError(f"{place}: a kustomization has to be built: give its folder to -k in place of -f")
    if kind.endswith("List") and isinstance(manifest.get("items"), list):
        for index, item in enumerate(manifest["items"]):
            yield from _flatten(item, f"{place}: items[{index}]", kind.removesuffix("List"))
    else:
        yield place, manifest | {"kind": kind}
