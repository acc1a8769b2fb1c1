"""Usage: hub_cache.py download|describe REPOSITORY. Fills the cache with huggingface_hub, or says what it finds there."""

import json
import os
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download


def describe(repository: str) -> dict[str, object]:
    """Where the links of two files lead, the saved list of files, and what a scan of the cache objects to."""
    paths = [Path(hf_hub_download(repository, name)) for name in ("config.json", "model.safetensors")]
    snapshot = paths[0].parent
    tree = snapshot.parent.parent / "trees" / f"{snapshot.name}.json"
    scan = scan_cache_dir()
    return {
        "links": [os.readlink(path) for path in paths],
        "tree": json.loads(tree.read_text()),
        "refs": [sorted(cached.refs) for cached in scan.repos],
        "warnings": [str(warning) for warning in scan.warnings],
    }


def main() -> None:
    action, repository = sys.argv[1:]
    if action == "download":
        snapshot_download(repository, allow_patterns=["*.json", "*.md", "*.txt", "model.safetensors"])
    else:
        json.dump(describe(repository), sys.stdout)


if __name__ == "__main__":
    main()
