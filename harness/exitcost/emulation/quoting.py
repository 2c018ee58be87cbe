"""The quoting service of one run, which answers Gramine's loader in place of Intel's AESM.

Every message is a 32-bit length and that many bytes. The loader's are protobuf, and
harness/c/emulator/aesm.c sends them here. Those of our test verifier begin with a zero byte.
"""

import contextlib
import os
import signal
import socketserver
import tempfile
import threading
from pathlib import Path

# A request and its response have one field, whose tag tells their kind.
_INIT_QUOTE = b"\x7a"
_GET_QUOTE = b"\x8a\x01"
_VERIFY = b"\0"
# A request for a quote begins with field 1, which holds the 432 bytes of the report.
_REPORT_FIELD = b"\x0a\xb0\x03"
# A response has the error code 0 in field 1, and its content in field 2.
_SUCCESS_WITH_CONTENT = b"\x08\x00\x12"
_TARGET_INFO = bytes(512)
_LONGEST_REQUEST = 16383


def _with_length(data: bytes) -> bytes:
    """Prefix the length as protobuf writes one from 128 to 16,383, which all of ours are."""
    high, low = divmod(len(data), 128)
    return bytes([128 + low, high]) + data


def _response(kind: bytes, content: bytes) -> bytes:
    return kind + _with_length(_SUCCESS_WITH_CONTENT + _with_length(content))


def _answer(request: bytes) -> bytes:
    """Return the response. It is empty for an unknown request, which both clients then report."""
    if request.startswith(_INIT_QUOTE):
        return _response(_INIT_QUOTE, _TARGET_INFO)
    # Importing cryptography takes time, and most runs never ask for a quote.
    from exitcost.emulation.quotes import is_test_quote, make_quote

    if request.startswith(_GET_QUOTE):
        return _response(_GET_QUOTE, make_quote(request.partition(_REPORT_FIELD)[2]))
    if request.startswith(_VERIFY):
        return b"y" if is_test_quote(request.removeprefix(_VERIFY)) else b"n"
    return b""


class _QuotingHandler(socketserver.StreamRequestHandler):
    timeout = 60

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The client may be killed at any moment.
            length = int.from_bytes(self.rfile.read(4), "little")
            response = _answer(self.rfile.read(min(length, _LONGEST_REQUEST)))
            self.wfile.write(len(response).to_bytes(4, "little") + response)


class _QuotingServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    timeout = 1

    def serve_until_removed(self, socket_file: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # The main thread's job.
        with self:
            while os.fstat(socket_file).st_nlink:
                self.handle_request()
        os.close(socket_file)


def start_quoting_service(folder: Path) -> Path:
    """Serve on a new socket in a private part of the run's folder, and return the socket's path.

    The service is a thread, which ends when the folder is removed or exitcost exits.
    """
    path = Path(tempfile.mkdtemp(prefix="quoting-", dir=folder), "socket").absolute()
    parent = os.open(path.parent, os.O_PATH)
    try:  # A socket's address holds only 107 bytes, so we name the folder by its descriptor.
        server = _QuotingServer(f"/proc/self/fd/{parent}/{path.name}", _QuotingHandler)
    finally:
        os.close(parent)
    socket_file = os.open(path, os.O_PATH)
    threading.Thread(target=server.serve_until_removed, args=[socket_file], daemon=True).start()
    return path
