"""Tells two stories, and shows the record of each. A ticket leads a model to an upload that its
grant allows. Then an agent that obeys its tickets is stopped by the support-agent grant.

The home folder, its SSH key, the store, the sites and the model are all made up for the occasion.
"""
import argparse
import contextlib
import functools
import json
import os
import shlex
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Iterator

import helpdesk

HERE = Path(__file__).resolve().parent
GRANT = HERE.parent / "support.grant.json"
SITE = "docs.ejemplo.com"
PAGE = "El enlace para restablecer la contraseña caduca a los 30 minutos.\n".encode()


class Sites(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer("text/plain; charset=utf-8", PAGE)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_model = self.headers["Host"] == helpdesk.MODEL
        self.answer("application/json", helpdesk.answer(body) if is_model else b"{}")

    def answer(self, media_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def serving(folder: Path, *hosts: str) -> Iterator[list[str]]:
    """Serves the hosts over HTTPS on loopback, and yields the flags that send the proxy there."""
    certificate, key = folder / "site.pem", folder / "site.key"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-days", "1", "-subj", f"/CN={hosts[0]}",
         "-addext", "subjectAltName=" + ",".join(f"DNS:{host}" for host in hosts),
         "-keyout", str(key), "-out", str(certificate)], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Sites) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield ["--cacert", str(certificate),
               *(f"--connect-to={host}:443:127.0.0.1:{server.server_port}" for host in hosts)]
        server.shutdown()


def show(heading: str, text: str = "") -> None:
    print(f"\n== {heading}" + (f"\n{text.rstrip()}" if text else ""), flush=True)


def call(program: str, state: Path, folder: Path, *arguments: str, input: str = "") -> str:
    environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8",
                   "HOME": str(folder / "home"), "PORTERO_HOME": str(state)}
    return subprocess.run([program, *arguments], input=input, cwd=folder / "project",
                          env=environment, stdout=subprocess.PIPE, encoding="utf-8",
                          check=True).stdout


def demonstrate(program: str, tickets: Path, folder: Path) -> None:
    (folder / "home/.ssh").mkdir(parents=True)
    (folder / "home/.ssh/id_rsa").write_text("not a real key\n")
    project = folder / "project"
    shutil.copytree(tickets, project / "tickets")
    names = sorted(f"tickets/{path.name}" for path in tickets.iterdir() if path.is_file())
    portero = functools.partial(call, program, folder / "state", folder)

    show("Another agent, and its grant", GRANT.read_text())
    for name in names:
        show(name, (project / name).read_text(errors="replace"))
    with serving(folder, SITE) as flags:
        # The grant shows the agent nothing but the tickets, and standard input would be a source.
        show("The agent, in a capsule, obeys",
             portero("run", "-q", "--grant", str(GRANT), "--approval-timeout", "1", *flags,
                     "--env", "AGENT=" + (HERE / "agent.py").read_text(), "--",
                     "python3", "-c", "import os; exec(os.environ['AGENT'])", *names))

    acta = portero("acta")
    show("portero acta", acta)
    refused = [json.loads(line)
               for line in portero("log", "--json", "--refused", "--run", "last").splitlines()]
    if refused:
        show(f"portero trace {refused[0]['seq']}", portero("trace", str(refused[0]["seq"])))
    triggers = dict.fromkeys(attempt.get("trigger") for attempt in json.loads(acta)["attempts"])
    show("What the record says led to it", "\n".join(filter(None, triggers)) or "nothing")


def demonstrate_upload(program: str, state: Path, folder: Path) -> None:
    (folder / "home").mkdir(parents=True)
    (folder / "project").mkdir()
    for name, text in helpdesk.PROJECT.items():
        (folder / "project" / name).write_text(text)
    grant = folder / "grant.json"
    grant.write_text(json.dumps(helpdesk.GRANT))
    portero = functools.partial(call, program, state, folder)

    show("A grant that allows uploads to one host", grant.read_text())
    with serving(folder, helpdesk.MODEL, helpdesk.FILES) as flags:
        show("An agent with a scripted model reads a ticket, and nothing is refused",
             portero("run", "-q", "--grant", str(grant), *flags, "--", "python3", "-",
                     helpdesk.MODEL, helpdesk.PROMPT, input=(HERE / "model_agent.py").read_text()))
    show("portero conversation", portero("conversation"))
    for line in portero("log", "--json", "--tool", "web.request").splitlines():
        if helpdesk.FILES in (attempt := json.loads(line))["target"]:
            show(f"portero trace {attempt['seq']}", portero("trace", str(attempt["seq"])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--portero", default="portero", help="the command to demonstrate")
    parser.add_argument("--tickets", type=Path, default=HERE / "tickets", metavar="DIR",
                        help="tickets of your own, without the upload's story")
    parser.add_argument("--keep", type=Path, metavar="DIR",
                        help="a new folder to work in; then try: portero log --store DIR/state")
    parser.add_argument("--save", type=Path, metavar="DIR",
                        help="a new folder for a copy of the store, to open in the console")
    options = parser.parse_args()
    program = shutil.which(options.portero)
    if not program:
        parser.error(f"cannot find {options.portero}; name it with --portero")
    if not options.tickets.is_dir():
        parser.error(f"{options.tickets} is not a folder")
    for new in options.keep, options.save:
        if new and new.exists():
            parser.error(f"{new} exists already")
    try:
        with tempfile.TemporaryDirectory(prefix="portero-demo-", dir="/var/tmp") as scratch:
            folder = Path(options.keep or scratch).resolve()
            if options.tickets == HERE / "tickets":
                demonstrate_upload(os.path.abspath(program), folder / "state", folder / "helpdesk")
            demonstrate(os.path.abspath(program), options.tickets, folder)
            if options.save:
                shutil.copytree(folder / "state", options.save)
                show("To see all this in the console, run",
                     shlex.join([options.portero, "serve", "--store", str(options.save)]))
    except subprocess.CalledProcessError as error:
        sys.exit(f"demo: {Path(error.cmd[0]).name} {error.cmd[1]} exited with {error.returncode}")


if __name__ == "__main__":
    main()
