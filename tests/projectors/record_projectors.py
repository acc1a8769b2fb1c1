"""Record what llama.cpp's converter makes of the checkpoints in this folder, in the expected.json of each.

Needs the gguf package. For each NAME, and each TYPE of F32, F16, BF16 and Q8_0, first run

  convert_hf_to_gguf.py tests/projectors/NAME --mmproj --outtype TYPE --outfile FOLDER/NAME-TYPE.gguf

and then `python tests/projectors/record_projectors.py FOLDER`. Each expected.json holds:

  keys     the type and the value of each `clip.*` key
  tensors  for each tensor: its shape, row length first; its type in each of the four files; the start of the SHA-256
           of its F32 bytes; and, where a library's exponential decides the last bit, its values
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from gguf import GGUFReader

HERE = Path(__file__).parent
TYPES = ["F32", "F16", "BF16", "Q8_0"]


def record(checkpoint: Path, folder: Path) -> None:
    files = [GGUFReader(folder / f"{checkpoint.name}-{name}.gguf") for name in TYPES]
    types = [{tensor.name: tensor.tensor_type.name for tensor in file.tensors} for file in files]
    keys = {
        key: [field.types[-1].name, field.contents()]
        for key, field in files[0].fields.items()
        if key.startswith("clip.")
    }
    tensors: dict[str, dict[str, Any]] = {}
    for tensor in files[0].tensors:
        tensors[tensor.name] = {"shape": tensor.shape.tolist(), "types": [of_file[tensor.name] for of_file in types]}
        if "per_dim_scale" in tensor.name:
            tensors[tensor.name]["values"] = tensor.data.tolist()
        else:
            tensors[tensor.name]["sha256"] = hashlib.sha256(tensor.data.tobytes()).hexdigest()[:16]
    (checkpoint / "expected.json").write_text(json.dumps({"keys": keys, "tensors": tensors}) + "\n")


if __name__ == "__main__":
    for config in sorted(HERE.glob("*/config.json")):
        record(config.parent, Path(sys.argv[1]))
