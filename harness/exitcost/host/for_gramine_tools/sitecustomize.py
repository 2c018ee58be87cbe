r"""Makes Gramine's Python tools write manifests that Gramine's own loader can read.

They write a control character as `\u001b`, and the loader accepts only `\u001B`. The signer
measures the file that it has just written, so that file cannot be corrected afterwards. Python
imports this module at start-up, because `Gramine.tool_environment` puts its folder on the path.
"""

import contextlib
import re
from typing import IO, Any


def _in_capitals(escape: re.Match[str]) -> str:
    return f"\\u{escape[1].upper()}" if escape[1] else escape[0]


def _dump(table: dict[str, Any], file: IO[bytes], **options: Any) -> None:
    text = tomli_w.dumps(table, **options)
    file.write(re.sub(r"\\\\|\\u([0-9a-f]{4})", _in_capitals, text).encode())


with contextlib.suppress(ImportError):  # a Python that lacks it runs none of those tools
    import tomli_w

    tomli_w.dump = _dump  # type: ignore[assignment]
