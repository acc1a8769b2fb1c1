"""Record what a released ggufkit promises, for tests/cli/released.rs.

Run `python tests/released/capture.py BINARY` with the program of the released commit. It needs strace.
This writes interface.json, with each command's flags and the exit status and JSON fields of some runs,
and in files/ what that program stores.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures"
SCORED = "-f text -c 64"
# They run in this order in one folder, which starts with the mixtral fixture as `checkpoint` and its text as `text`.
RUNS = [
    "convert checkpoint -o m.gguf",
    f"imatrix -m m.gguf {SCORED} -o i.gguf --show-statistics",
    "imatrix --in-file i.gguf -o i.dat --output-format dat",
    f"quantize m.gguf q.gguf Q4_0 --imatrix i.gguf --verify {SCORED} --max-kld 9",
    "quantize m.gguf {type}.gguf Q8_0,Q5_0 --split-max-tensors 9 --dry-run",
    "quantize m.gguf c.gguf --target-bpw 7 --calibration-chunks 2",
    f"verify q.gguf --against checkpoint {SCORED} --max-kld 0 --speed",
    "inspect q.gguf --metadata --stats",
    "validate q.gguf",
    "validate text",
    "diff m.gguf q.gguf",
    "hash q.gguf",
    "hash q.gguf --check manifest",
    "edit q.gguf -o e.gguf --set general.name=x --delete general.size_label",
    "split q.gguf s --split-max-tensors 12",
    "merge s-00001-of-00002.gguf merged.gguf",
    f"perplexity -m m.gguf {SCORED} --save-all-logits base.kld",
    "perplexity -m q.gguf --kl-divergence-base base.kld --kl-divergence",
    "bench -m q.gguf -p 4 -n 2 -r 1",
    "fit q.gguf --memory 1G",
    "fit q.gguf --memory 8M -c 65536",
    "fit . --memory 1G",
    "run -m q.gguf --chat -p Hi -n 2",
    "tokenize -m q.gguf -p Hi",
    "devices",
    "links tools",
    "man pages",
]
# What these hold depends on the machine or on the model's keys.
OPAQUE = ("gpus", "reason", "metadata")


def run(folder: Path, arguments: str, before: tuple[str, ...] = ()) -> subprocess.CompletedProcess[str]:
    command = [*before, str(Path(sys.argv[1]).resolve()), *arguments.split()]
    environment = os.environ | {"GGUFKIT_BACKEND": "cpu"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def flags(folder: Path) -> dict[str, str]:
    listed = run(folder, "--help").stdout.split("Commands:")[1].split("Options:")[0]
    commands = [name for name in re.findall(r"(?m)^  (\w+)", listed) if name != "help"]
    pattern = r"(?m)^ {2,6}(?:(-\w)\b,? ?)?(--[\w-]+)?"
    found = {command: re.findall(pattern, run(folder, f"{command} --help").stdout) for command in commands}
    return {command: " ".join(flag for pair in pairs for flag in pair if flag) for command, pairs in found.items()}


def fields(value: object, path: str) -> Iterator[str]:
    """Each JSON pointer in `value`, with its type. A star stands for any element."""
    kinds = {dict: "object", list: "array", str: "string", bool: "bool", int: "number", float: "number"}
    is_opaque = path.removeprefix("/") in OPAQUE
    yield f"{path} {'any' if is_opaque else kinds.get(type(value), 'any')}"
    if isinstance(value, dict) and not is_opaque:
        for key, member in value.items():
            yield from fields(member, f"{path}/{key}")
    elif isinstance(value, list) and not is_opaque:
        for element in value:
            yield from fields(element, f"{path}/*")


def record(folder: Path, arguments: str) -> dict[str, object]:
    result = run(folder, f"{arguments} --json")
    if arguments == "hash q.gguf":
        (folder / "manifest").write_text(result.stdout)
    found = sorted(set(fields(json.loads(result.stdout), "")))
    return {"arguments": arguments, "status": result.returncode, "fields": ", ".join(found[1:])}


def store_files(folder: Path) -> None:
    def keep(arguments: str) -> str:
        result = run(folder, arguments)
        result.check_returncode()
        return result.stdout

    keep("quantize m.gguf set.gguf Q4_0 --calibration-chunks 2 --split-max-tensors 12")
    (folder / "set.manifest").write_text(keep("hash set-00001-of-00002.gguf"))
    (folder / "set.json").write_text(keep("hash set-00001-of-00002.gguf --json"))
    keep("perplexity -m set-00001-of-00002.gguf -f text -c 16 --chunks 2 --save-all-logits set.kld")

    # An edit that is killed just before it deletes its journal.
    keep("merge set-00001-of-00002.gguf edited.gguf")
    killer = ("strace", "-f", "-e", "inject=unlink,unlinkat:signal=KILL")
    run(folder, "edit edited.gguf --set llama.context_length=16777471", killer)
    (folder / ".edited.gguf.journal").rename(folder / "edited.journal")

    shutil.rmtree(HERE / "files", ignore_errors=True)
    (HERE / "files").mkdir()
    for path in [*folder.glob("set*"), *folder.glob("i.*"), *folder.glob("edited.*")]:
        shutil.copyfile(path, HERE / "files" / path.name)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(FIXTURES / "mixtral", folder / "checkpoint")
        (folder / "text").write_text(json.loads((folder / "checkpoint/expected.json").read_text())["text"])
        interface = {"flags": flags(folder), "runs": [record(folder, arguments) for arguments in RUNS]}
        (HERE / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")
        store_files(folder)


if __name__ == "__main__":
    main()
