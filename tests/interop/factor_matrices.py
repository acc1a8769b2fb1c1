"""Usage: factor_matrices.py IN OUT NAME...

Copies an F32 model. Each matrix of a layer that has one of the names is divided by 16, and gets a `.scale` tensor of
16, as an NVFP4 matrix has. A runtime that applies those factors gives the same results for both files.
"""

import sys

import numpy as np

from gguf import GGUFReader, GGUFValueType, GGUFWriter

FACTOR = 16

source, target, *names = sys.argv[1:]
reader = GGUFReader(source)
writer = GGUFWriter(target, reader.fields["general.architecture"].contents())
for key, field in reader.fields.items():
    if not key.startswith("GGUF.") and key != "general.architecture":
        item_type = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
        writer.add_key_value(key, field.contents(), field.types[0], item_type)
tensors = {tensor.name: tensor.data for tensor in reader.tensors}
for name, data in list(tensors.items()):
    module, _, suffix = name.rpartition(".")
    if suffix == "weight" and module.split(".")[-1] in names:
        tensors[name] = data / FACTOR
        tensors[f"{module}.scale"] = FACTOR * tensors.get(f"{module}.scale", np.ones(data.shape[:-2] or 1, np.float32))
types = {tensor.name: tensor.tensor_type for tensor in reader.tensors}
for name, data in tensors.items():
    writer.add_tensor(name, data, raw_dtype=types.get(name))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
