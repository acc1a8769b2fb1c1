"""What the tests of the wheel share."""

import contextlib
import logging
import os
import tempfile
import unittest
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
LLAMA = TESTS / "fixtures" / "llama"
ADAPTER = TESTS / "adapters" / "rslora"

logging.getLogger("ggufkit").addHandler(logging.NullHandler())


class Sandbox(unittest.TestCase):
    """Each test runs in a new folder, offline and on the CPU."""

    def setUp(self) -> None:
        os.environ.update(HF_HUB_OFFLINE="1", GGUFKIT_BACKEND="cpu")
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(os.chdir, Path.cwd())
        os.chdir(folder)

    def assert_same_bytes(self, first: str, second: str) -> None:
        self.assertTrue(Path(first).read_bytes() == Path(second).read_bytes(), f"{first} and {second} differ")
