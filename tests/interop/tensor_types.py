"""Print, as one JSON object, the type of each tensor in the GGUF files named by the arguments."""

import json
import sys

from gguf import GGUFReader


def main() -> None:
    tensors = [tensor for path in sys.argv[1:] for tensor in GGUFReader(path).tensors]
    json.dump({tensor.name: tensor.tensor_type.name for tensor in tensors}, sys.stdout)


if __name__ == "__main__":
    main()
