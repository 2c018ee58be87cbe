"""Answers every request with a number that numpy computes."""

from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = f"{np.linalg.norm(np.arange(100)):.3f}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 18080), Handler).serve_forever()
