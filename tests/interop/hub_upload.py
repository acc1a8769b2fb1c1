"""Uploads with huggingface_hub to the mock at HF_ENDPOINT, and prints what it then finds there.

Usage: hub_upload.py REPOSITORY FILE...
"""

import json
import sys
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError


def main(repository: str, files: list[Path]) -> None:
    api = HfApi()
    if not api.endpoint.startswith("http://127.0.0.1:"):
        sys.exit("HF_ENDPOINT is not a mock")
    api.create_repo(repository, private=True)
    api.auth_check(repository, write=True)
    parent = api.model_info(repository, revision="main").sha
    additions = [CommitOperationAdd(file.name, file) for file in files]
    deletion = CommitOperationDelete(".gitattributes")
    api.create_commit(repository, [deletion, *additions], commit_message="Add", parent_commit=parent)

    stale_status = None
    try:
        api.create_commit(repository, [CommitOperationAdd("late", b"late")], commit_message="Late", parent_commit=parent)
    except HfHubHTTPError as error:
        stale_status = error.response.status_code
    tree = [item for item in api.list_repo_tree(repository, recursive=True) if isinstance(item, RepoFile)]
    hashes = {item.path: item.lfs.sha256 if item.lfs else item.blob_id for item in tree}
    print(json.dumps({"stale_status": stale_status, "hashes": hashes}))


if __name__ == "__main__":
    main(sys.argv[1], [Path(name) for name in sys.argv[2:]])
