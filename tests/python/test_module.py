"""The installed wheel, beside its own command line."""

import contextlib
import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace

import ggufkit
from sandbox import ADAPTER, LLAMA, Sandbox


def shell(*arguments: str | Path) -> str:
    return subprocess.run(["ggufkit", *arguments], check=True, capture_output=True, text=True).stdout


class Commands(Sandbox):
    def test_the_main_job_is_the_same_from_the_shell_and_from_python(self) -> None:
        printed = json.loads(shell("quantize", LLAMA, "shell.gguf", "Q4_0", "--verify", "--chunks", "1", "--json"))
        report = ggufkit.quantize(LLAMA, "-a b.gguf", "Q4_0", verify=True, chunks=1, progress=False)
        self.assert_same_bytes("shell.gguf", "-a b.gguf")
        self.assertEqual([(file.path, file.size_bytes) for file in report.files], [("-a b.gguf", printed["size_bytes"])])
        self.assertEqual(report.verify.models[0].kld_mean, printed["verify"]["models"][0]["kld_mean"])
        self.assertEqual(pickle.loads(pickle.dumps(report)).as_dict(), report.as_dict())

    def test_the_module_runs_as_the_command(self) -> None:
        version = subprocess.check_output([sys.executable, "-m", "ggufkit", "--version"], text=True)
        self.assertEqual(version, shell("--version"))

    def test_flags_keep_their_text(self) -> None:
        name = '--x "é" $HOME\n{type}'
        ggufkit.convert(LLAMA, Path("m.gguf"), outtype="F16", model_name=name, dry_run=False, progress=False)
        model = ggufkit.inspect("m.gguf", metadata=True, tensors="attn_q")
        self.assertEqual([model.name, model.metadata["general.name"].value, model.file_type], [name, name, "F16"])
        self.assertEqual({tensor["name"].split(".")[2] for tensor in model.tensors}, {"attn_q"})
        self.assertEqual(dict(model.metadata)["general.name"].value, name)

    def test_a_list_gives_a_list_however_short(self) -> None:
        for types in (["Q8_0"], ["Q4_0", "Q8_0"]):
            report = ggufkit.quantize(LLAMA, "{type}.gguf", types, verify=True, chunks=1, progress=False)
            self.assertEqual([output.files[0].path for output in report.outputs], [f"{it}.gguf" for it in types])
            self.assertEqual(len(report.verify.models), len(types))
        sized = ggufkit.quantize(LLAMA, "{type}.gguf", target_size=["300K"], progress=False)
        self.assertEqual([output.files[0].path for output in sized.outputs], ["300K.gguf"])

    def test_a_question_is_answered_and_raises_nothing(self) -> None:
        ggufkit.quantize(LLAMA, "m.gguf", "Q4_0", progress=False)
        for limit, passes in [(1e-9, False), (1.0, True)]:
            self.assertIs(ggufkit.verify("m.gguf", LLAMA, max_kld=limit, chunks=1, progress=False).passed, passes)
        self.assertEqual([ggufkit.fit("m.gguf", memory=size).fits for size in (["8G", "8G"], 1000)], [True, False])
        self.assertTrue(ggufkit.validate("m.gguf", progress=False).valid)
        os.truncate("m.gguf", os.path.getsize("m.gguf") - 100)
        damaged = ggufkit.validate("m.gguf", progress=False)
        self.assertFalse(damaged.valid)
        self.assertEqual(damaged.findings[0].severity, "error")

    def test_a_release_has_its_quants_and_documents(self) -> None:
        report = ggufkit.release(LLAMA, "out", quants=["Q4_0", "Q8_0"], quick=True, chunks=1, progress=False)
        self.assertEqual([part.tag for part in report.parts], ["Q4_0", "Q8_0"])
        self.assertTrue(Path("out/Modelfile").is_file())


class Errors(Sandbox):
    def test_each_error_carries_its_cause(self) -> None:
        with self.assertRaisesRegex(ggufkit.InputOutputError, "missing.gguf"):
            ggufkit.inspect("missing.gguf")
        with self.assertRaisesRegex(ggufkit.UsageError, "--calibrte.*--calibrate"):
            ggufkit.quantize(LLAMA, "m.gguf", "Q4_0", calibrte=True)
        with self.assertRaisesRegex(ggufkit.UsageError, "metadata takes no dictionary"):
            ggufkit.quantize(LLAMA, "m.gguf", "Q4_0", metadata={"general.author": "me"})  # type: ignore[call-overload]
        with self.assertRaisesRegex(ggufkit.UsageError, "its tokenizer"):
            ggufkit.export(saving(LLAMA), "m.gguf", "Q4_0")
        with self.assertRaisesRegex(ggufkit.UsageError, "give a type"):
            ggufkit.quantize(LLAMA, "m.gguf")
        with self.assertRaisesRegex(ggufkit.Error, "Q9"):
            ggufkit.quantize(LLAMA, "m.gguf", "Q9")
        self.assertEqual(os.listdir(), [])

    def test_a_file_that_fails_its_check_stops_the_script(self) -> None:
        with self.assertRaisesRegex(ggufkit.CheckFailed, "m.gguf failed.*kld_mean is") as caught:
            ggufkit.quantize(LLAMA, "m.gguf", "Q4_0", verify=True, chunks=1, max_kld=1e-9, progress=False)
        self.assertFalse(caught.exception.report["verify"].passed)
        with self.assertRaisesRegex(ggufkit.CheckFailed, "diverge"):
            ggufkit.release(LLAMA, "out", quants=["Q4_0"], quick=True, chunks=1, max_kld=1e-9, progress=False)

    def test_warnings_are_logged(self) -> None:
        shutil.copytree(LLAMA, "model")
        config = Path("model/config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | {"novel_setting": 3}))
        with self.assertLogs("ggufkit", "WARNING") as logs:
            ggufkit.convert("model", "m.gguf", progress=False)
        self.assertIn("novel_setting", "".join(logs.output))


class Watching(Sandbox):
    def test_bars_go_to_the_stderr_of_python_as_in_a_notebook(self) -> None:
        with contextlib.redirect_stderr(io.StringIO()) as shown:
            ggufkit.quantize(LLAMA, "m.gguf", "Q4_0")
        self.assertRegex(shown.getvalue(), "writing.*100%")

    @unittest.skipUnless(os.name == "posix", "Windows has no such signal")
    def test_the_job_stops_once_nobody_follows_its_events(self) -> None:
        command = [str(ggufkit.find_binary()), "quantize", str(LLAMA), "m.gguf", "Q4_0", "--effort", "high", "--events"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            assert process.stderr
            process.stderr.close()
        self.assertEqual(process.returncode, 128 + signal.SIGTERM)
        self.assertFalse(Path("m.gguf").exists())

    @unittest.skipUnless(os.name == "posix", "Windows has no such signal")
    def test_ctrl_c_stops_the_job_and_leaves_no_partial_file(self) -> None:
        # A background job starts with the signal ignored.
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))

        def interrupt(progress: ggufkit.Progress) -> None:
            if progress.stage == "calibrating":
                signal.raise_signal(signal.SIGINT)

        with self.assertRaises(KeyboardInterrupt), self.assertLogs("ggufkit") as logs:
            ggufkit.quantize(LLAMA, "m.gguf", "Q4_0", effort="high", progress=interrupt)
        self.assertIn("interrupted", "".join(logs.output))
        self.assertLessEqual(set(os.listdir()), {"m.gguf.calibration"})
        with self.assertRaises(ChildProcessError):
            os.wait()


def saving(folder: Path, pattern: str = "*", within: str = "", **attributes: object) -> SimpleNamespace:
    """Stands for an object of transformers or PEFT, whose `save_pretrained` gives the files that they wrote to `folder`."""

    def save_pretrained(out: Path) -> None:
        (out / within).mkdir(parents=True, exist_ok=True)
        for file in folder.glob(pattern):
            shutil.copy(file, out / within)

    return SimpleNamespace(save_pretrained=save_pretrained, config=None, **attributes)


class Export(Sandbox):
    def test_a_whole_model_is_named_after_its_file(self) -> None:
        ggufkit.export(saving(LLAMA), saving(LLAMA, "tokenizer*"), "out/llama.gguf", "Q8_0", progress=False)
        shell("quantize", LLAMA, "shell.gguf", "Q8_0")
        self.assert_same_bytes("out/llama.gguf", "shell.gguf")
        self.assertEqual(os.listdir("out"), ["llama.gguf"])

    def test_a_target_takes_the_place_of_the_type_and_placeholders_are_no_name(self) -> None:
        model, tokenizer = saving(LLAMA), saving(LLAMA, "tokenizer*")
        self.assertLessEqual(ggufkit.export(model, tokenizer, "m.gguf", target_size="90K", progress=False).size_bytes, 90_000)
        ggufkit.export(model, tokenizer, "{type}/Mine-{type}.gguf", progress=False)
        self.assertEqual(ggufkit.inspect("Q4_K_M/Mine-Q4_K_M.gguf").name, "Mine")
        self.assertEqual(sorted(os.listdir()), ["Q4_K_M", "m.gguf"])

    def test_a_base_on_the_hub_keeps_its_revision_or_is_warned_of(self) -> None:
        config = shutil.copytree(ADAPTER, Path("adapter")) / "adapter_config.json"

        def export(revision: str | None) -> None:
            named = {"base_model_name_or_path": "owner/absent", "revision": revision}
            config.write_text(json.dumps(json.loads(config.read_text()) | named))
            model = saving(config.parent, active_adapters=["default"])
            ggufkit.export(model, saving(LLAMA, "tokenizer*"), "m.gguf", progress=False)

        with self.assertRaisesRegex(ggufkit.Error, "owner/absent@v2"):
            export("v2")
        with self.assertLogs("ggufkit", "WARNING") as logs, self.assertRaisesRegex(ggufkit.Error, "owner/absent"):
            export(None)
        self.assertIn("merging into the latest owner/absent", logs.output[0])

    def test_the_active_adapter_is_merged_into_its_base(self) -> None:
        shell("quantize", LLAMA, "shell.gguf", "Q8_0", "--lora", ADAPTER)
        out = Path.cwd() / "merged.gguf"
        expected = json.loads(shell("hash", "shell.gguf", "--json"))["sha256"]
        # The adapter names its base from there.
        os.chdir(ADAPTER)
        for name, within in [("default", ""), ("sql", "sql")]:
            model = saving(ADAPTER, within=within, active_adapters=[name])
            ggufkit.export(model, saving(LLAMA, "tokenizer*"), out, "Q8_0", progress=False)
            self.assertEqual(json.loads(shell("hash", out, "--json"))["sha256"], expected)

    def test_several_active_adapters_are_refused(self) -> None:
        model = saving(ADAPTER, active_adapters=lambda: ["a", "b"])
        with self.assertRaisesRegex(ggufkit.UsageError, "merge_and_unload"):
            ggufkit.export(model, saving(LLAMA, "tokenizer*"), "m.gguf")
