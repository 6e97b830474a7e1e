"""A JSON document and the files that go with it, kept under a tag as an OCI artifact."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgbuild.errors import MachineError
from imgbuild.remote.registry.repository import OCI_MANIFEST, DeniedError, Entry, Repository
from imgbuild.store import Store

# The format's version. A record of any other counts as absent.
RECORD = "application/vnd.imgbuild.record.v1+json"
_EMPTY = "application/vnd.oci.empty.v1+json"


@dataclass(frozen=True)
class Records:
    repository: Repository
    store: Store

    def put(self, tag: str, document: object, files: Iterable[str] = ()) -> None:
        """`files` are the store's, by sha256. The tag is written last, so a record is whole."""
        with self.store.scratch() as scratch:
            (scratch / "config").write_text("{}")
            (scratch / "document").write_text(json.dumps(document, indent=2))
            config = self._upload(scratch / "config", _EMPTY)
            layers = [self._upload(scratch / "document", RECORD)]
        layers += [self._upload(self.store.path(f), "application/octet-stream") for f in files]
        fields = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "artifactType": RECORD,
            "config": config,
            "layers": layers,
        }
        self.repository.put(tag, Entry(json.dumps(fields).encode(), OCI_MANIFEST))

    def get(self, tag: str) -> Any:
        """The document, or None. Its files are then in the store."""
        try:
            entry = self.repository.get(tag)
        except DeniedError:
            return None
        if not entry or entry.fields.get("artifactType") != RECORD:
            return None
        document, *files = (layer["digest"] for layer in entry.fields["layers"])
        with self.store.scratch() as scratch:
            for digest in files:
                if not self.store.has(sha256 := _hex(digest)):
                    self.repository.download(digest, scratch / "file")
                    self.store.add(scratch / "file", sha256)
            self.repository.download(document, scratch / "document")
            return json.loads((scratch / "document").read_bytes())

    def _upload(self, file: Path, media_type: str) -> dict[str, object]:
        return {"mediaType": media_type, **self.repository.upload(file)}


def _hex(digest: str) -> str:
    """Checked, since it comes from outside and becomes the name of a file."""
    if not (found := re.fullmatch(r"sha256:([0-9a-f]{64})", digest)):
        raise MachineError(f"the registry lists a file as `{digest}`, which is no sha256.")
    return found[1]
