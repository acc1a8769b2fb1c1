"""The conversion scripts of `ggufkit links`, run through Python as a pipeline for llama.cpp runs them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ggufkit
from sandbox import ADAPTER, LLAMA, Sandbox

# Whatever the program's path holds must stay text in the scripts.
AWKWARD = "a \"b\" 'c' \\n é @NAME@" if os.name == "posix" else "a 'c' é"


class Scripts(Sandbox):
    def setUp(self) -> None:
        super().setUp()
        os.mkdir(AWKWARD)
        program = shutil.copy(ggufkit.find_binary(), AWKWARD)
        subprocess.run([os.path.abspath(program), "links", "llama.cpp"], check=True, capture_output=True)
        shutil.copytree(LLAMA, "My-Model")

    def script(self, kind: str, line: str, status: int = 0) -> str:
        command = [sys.executable, f"llama.cpp/convert_{kind}_to_gguf.py", *line.split()]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr

    def test_a_checkpoint_gives_the_file_of_convert(self) -> None:
        noted = self.script("hf", "My-Model --outf m-{ftype}.gguf --outtype q8_0 --split-max-size 0 --use-temp-file")
        self.assertIn("--use-temp-file: no effect", noted)
        ggufkit.convert("My-Model", "own.gguf", outtype="Q8_0", progress=False)
        self.assert_same_bytes("m-q8_0.gguf", "own.gguf")

    def test_without_a_name_the_file_is_named_after_the_folder(self) -> None:
        self.script("hf", "My-Model/ --outtype f16")
        self.script("hf", "My-Model --outtype bf16 --outfile .")
        self.assertEqual(sorted(Path().rglob("*.gguf")), [Path("My-Model/My-Model-F16.gguf"), Path("My-Model-BF16.gguf")])

    def test_auto_gives_sixteen_bits(self) -> None:
        for stored, written in [("F32", "F16"), ("BF16", "BF16")]:
            ggufkit.convert("My-Model", "stored.gguf", outtype=stored, progress=False)
            self.script("hf", "stored.gguf --outfile m.gguf")
            self.assertEqual(ggufkit.inspect("m.gguf").file_type, written)

    def test_the_first_shard_can_be_without_tensors(self) -> None:
        self.script("hf", "My-Model --outfile m.gguf --split-max-tensors 1000 --no-tensor-first-split --model-name N")
        model = ggufkit.inspect("m-00001-of-00002.gguf", tensors=True)
        self.assertEqual([model.name, {tensor["file"] for tensor in model.tensors}], ["N", {1}])

    def test_a_vocabulary_needs_no_weights(self) -> None:
        os.remove("My-Model/model.safetensors")
        self.script("hf", "My-Model --vocab-only")
        ggufkit.convert("My-Model", "own.gguf", vocab_only=True, progress=False)
        self.assert_same_bytes("My-Model/My-Model-vocab.gguf", "own.gguf")

    def test_flags_for_fp8_and_experts_leave_other_models_as_they_are(self) -> None:
        self.script("hf", "My-Model --outfile m.gguf --outtype q8_0 --fp8-as-q8 --fuse-gate-up-exps")
        ggufkit.convert("My-Model", "own.gguf", outtype="Q8_0", progress=False)
        self.assert_same_bytes("m.gguf", "own.gguf")

    def test_an_adapter_gives_a_lora_file(self) -> None:
        shutil.copytree(ADAPTER, "sql")
        self.script("lora", "--base My-Model sql")
        ggufkit.convert("sql", "own.gguf", outtype="F32", base="My-Model", progress=False)
        self.assert_same_bytes("sql/sql-F32-LoRA.gguf", "own.gguf")

    def test_both_scripts_write_big_endian_files(self) -> None:
        shutil.copytree(ADAPTER, "sql")
        for kind, source in [("hf", "My-Model"), ("lora", "--base My-Model sql")]:
            self.script(kind, f"{source} --bigendian --outfile {kind}.gguf")
            self.assertEqual(Path(f"{kind}.gguf").read_bytes()[:8], b"GGUF\0\0\0\3")

    def test_a_repository_is_sought_on_the_hub(self) -> None:
        self.assertIn("owner/absent", self.script("hf", "owner/absent --remote", 2))
        shutil.copytree(ADAPTER, "owner/absent")
        self.assertNotIn("adapter", self.script("hf", "owner/absent --remote", 2))
        shutil.copytree(ADAPTER, "sql")
        self.assertIn("owner/absent", self.script("lora", "sql --base My-Model --base-model-id owner/absent", 2))

    def test_what_cannot_be_honoured_is_refused_by_name(self) -> None:
        refusal = self.script("hf", "My-Model --target-model-dir .", 2)
        self.assertIn("--target-model-dir . is not supported", refusal)
        shutil.copytree(ADAPTER, "sql")
        self.assertIn("give it to convert_lora_to_gguf.py", self.script("hf", "sql", 2))
        self.assertEqual(list(Path().rglob("*.gguf")), [])

    def test_the_supported_classes_are_listed(self) -> None:
        self.assertIn("  - LlamaForCausalLM\n", self.script("hf", "--print-supported-models"))
