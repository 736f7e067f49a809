"""Compares text with a file. `REWRITE_EXPECTED=1 pytest ...` writes the files instead."""

import os
from pathlib import Path


def assert_matches_file(text, path: Path):
    if os.environ.get("REWRITE_EXPECTED"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{text}\n")
    assert f"{text}\n" == path.read_text(), "if the change is meant, set REWRITE_EXPECTED=1"
