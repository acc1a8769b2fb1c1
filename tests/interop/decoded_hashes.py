"""Prints the type of each tensor of a GGUF file, and the SHA-256 of the F32 values that the gguf package decodes."""

import hashlib
import json
import sys

from gguf.quants import dequantize

from gguf import GGUFReader

hashes = {}
for tensor in GGUFReader(sys.argv[1]).tensors:
    values = dequantize(tensor.data, tensor.tensor_type).astype("<f4")
    hashes[tensor.name] = [tensor.tensor_type.name, hashlib.sha256(values.tobytes()).hexdigest()]
print(json.dumps(hashes))
