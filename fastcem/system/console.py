"""Printing that keeps users' text as text."""

import os
import shlex
import sys
from contextlib import suppress
from typing import TextIO


def say(text: str, stream: TextIO | None = None) -> None:
    """A name may hold control codes, or letters that the console's code page lacks. Both are shown as escapes."""
    stream = stream or sys.stdout
    text = "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(BrokenPipeError):  # a reader that has gone, as with `| head`, is no reason to stop
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def as_command(words: list[str]) -> str:
    if os.name != "nt":
        return shlex.join(words)
    return "& " + " ".join("'" + word.replace("'", "''") + "'" for word in words)  # for PowerShell


def as_table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, *rows])
