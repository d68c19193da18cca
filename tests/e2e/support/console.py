"""`portero serve` on a free port, and a client for it."""
import http.client
import json
import re
import socket
from collections import namedtuple

from harness import PORTERO, TIMEOUT, wait_until

Answer = namedtuple("Answer", "status headers body")


class Console:
    def __init__(self, box, *flags, program=PORTERO, state=None):
        self.process = box.spawn(program, "serve", "--listen", "127.0.0.1:0", *flags)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.url = line.split()[-1]
        self.port = int(re.search(r":(\d+)/$", self.url)[1])
        self.token = ((state or box.state) / "token").read_text().strip()

    def call(self, path, body=None, method=None, **headers):
        """With the token, unless Authorization is given; a header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        if isinstance(body, dict):
            body = json.dumps(body)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        connection.request(method or ("GET" if body is None else "POST"), path, body,
                           {name: value for name, value in headers.items() if value is not None})
        with connection.getresponse() as response:
            content = response.read()
        if content and response.headers["Content-Type"] == "application/json":
            content = json.loads(content)
        return Answer(response.status, response.headers, content)

    def ok(self, path, body=None):
        answer = self.call(path, body)
        assert answer.status == 200, answer.body
        return answer.body

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=TIMEOUT)

    def raw(self, text):
        """Sends these bytes as they are, HOST standing for the right one; returns the status."""
        with self.connect() as connection:
            connection.sendall(text.replace("HOST", f"127.0.0.1:{self.port}").encode("latin-1"))
            return int(connection.makefile("rb").readline().split()[1])

    def question(self):
        return wait_until(lambda: self.ok("/api/approvals")["approvals"], "a question")[0]
