"""A git server on loopback: git's own http-backend, and the batch API of Git LFS."""
import json
import subprocess

from servers import NAMES, WebServer

HOST = "git.example.com"
URL = f"https://{HOST}/app.git"


class GitHost(WebServer):
    """Serves the bare repositories in `folder`. With `login`, a push needs that Authorization."""

    def __init__(self, folder, login=None, names=NAMES):
        super().__init__(tls=True, names=names, default=self._answer)
        self.folder, self.login, self.large_files = folder, login, {}

    def _answer(self, request):
        path, _, query = request.path.partition("?")
        if "receive-pack" in request.path and self.login not in (
            None,
            request.headers["Authorization"],
        ):
            return 401, {"WWW-Authenticate": "Basic"}, ""
        if path.endswith("/info/lfs/objects/batch"):
            return self._batch(json.loads(request.body))
        if "/info/lfs/" in path:
            return 404, {}, ""
        if path.startswith("/large/"):
            if request.method == "PUT":
                self.large_files[path] = request.body
            return b"" if request.method == "PUT" else self.large_files[path]
        return self._backend(request, path, query)

    @staticmethod
    def _batch(asked):
        objects = [
            {**one, "actions": {asked["operation"]: {"href": f"https://{HOST}/large/{one['oid']}"}}}
            for one in asked["objects"]
        ]
        headers = {"Content-Type": "application/vnd.git-lfs+json"}
        return 200, headers, json.dumps({"objects": objects})

    def _backend(self, request, path, query):
        variables = {
            "PATH": "/usr/bin:/bin",
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(
            ["git", "http-backend"], input=request.body, env=variables, capture_output=True,
            check=False,
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body
