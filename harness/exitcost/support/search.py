"""Looking for a word in a file of any size."""

import mmap
import os
import re
from pathlib import Path


def has_word(content: bytes | mmap.mmap, word: str, letters: bytes = rb"\w") -> bool:
    """Tell whether the word occurs with none of `letters` next to it.

    A linker may store one string as the end of another, so any match before a NUL counts.
    """
    wanted, at = os.fsencode(word), -1
    while (at := content.find(wanted, at + 1)) >= 0:
        end = at + len(wanted)
        before, after = content[max(0, at - 1) : at], content[end : end + 1]
        if after == b"\0" or not re.search(letters, before + after):
            return True
    return False


def file_has_word(path: str | Path, word: str, letters: bytes = rb"\w") -> bool:
    """Apply `has_word` to a file. One that is empty or cannot be read has no word."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return has_word(content, word, letters)
    except (OSError, ValueError):
        return False
