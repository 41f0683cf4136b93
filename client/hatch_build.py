"""Adds to the SDK's wheel and sdist the files that it shares with the server."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each one's place in the distribution, and in the repository.
SHARED = {
    "sonolock/core": "model/sonolock/core",
    "sonolock/v1": "proto/sonolock/v1",
    "sonolock/wire": "proto/sonolock/wire",
    "sonolock/client/LICENSE": "LICENSE",
}


class SharedFiles(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        is_sdist = (root / "PKG-INFO").exists()  # which has its own copies, already in place
        for packed, kept in SHARED.items():
            source = root / packed if is_sdist else root.parent / kept
            build_data["force_include"][str(source)] = packed
