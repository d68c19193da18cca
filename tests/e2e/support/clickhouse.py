"""Debian's ClickHouse server on loopback, with one user and the shipped table."""
import base64
import http.client
import json
import re
import subprocess
import urllib.parse

from harness import SOURCE, TIMEOUT, ok, wait_until
from servers import free_port

SQL = SOURCE / "tools/clickhouse"
USER, PASSWORD = "portero", "made-up-password"
CONFIG = """<yandex>
<logger><level>error</level><console>1</console></logger>
<listen_host>127.0.0.1</listen_host><http_port>{port}</http_port>
<path>{folder}/data/</path><mark_cache_size>16777216</mark_cache_size>
<users_config>{folder}/config.xml</users_config>
<profiles><default></default></profiles><quotas><default></default></quotas>
<users><{user}><password>{password}</password><networks><ip>127.0.0.1</ip></networks>
<profile>default</profile><quota>default</quota></{user}></users>
</yandex>"""


def documented_path():
    """The path and query of the URL that the manual gives."""
    manual = (SOURCE / "docs/clickhouse.md").read_text()
    return re.search(r"^URL=https://[^/]+(/\S+)$", manual, re.MULTILINE)[1]


class ClickHouse:
    def __init__(self, box):
        self.box, self.port = box, free_port()
        self.authority = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.authority}{documented_path()}"
        self.config = box.write("clickhouse/config.xml", CONFIG.format(
            port=self.port, folder=box.project / "clickhouse", user=USER, password=PASSWORD))
        self.start()
        self.execute((SQL / "table.sql").read_text())

    def start(self):
        self.process = self.box.spawn("/usr/sbin/clickhouse-server", f"--config-file={self.config}",
                                      stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._answers, "ClickHouse")

    def _answers(self):
        assert self.process.poll() is None, "ClickHouse has ended"
        try:
            return self.execute("SELECT 1")
        except ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def let_in(self, box):
        """Stores its login as the secret "clickhouse"."""
        ok(box.portero("secret", "set", "clickhouse", "--host", self.authority, "--user", USER,
                       input=PASSWORD))

    def execute(self, text, path="/"):
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        connection.request("POST", path, text.encode(), {"Authorization": f"Basic {login}"})
        with connection.getresponse() as response:
            answer = response.read().decode()
        assert response.status == 200, answer
        return answer

    def rows(self, query):
        settings = {"default_format": "JSONEachRow", "output_format_json_quote_64bit_integers": 0}
        answer = self.execute(query, "/?" + urllib.parse.urlencode(settings))
        return [json.loads(line) for line in answer.splitlines()]

    def ask(self, name, example="", value=""):
        """A shipped query, with a value in the place of its example."""
        text = (SQL / f"{name}.sql").read_text()
        assert not example or text.count(example) == 1
        return self.rows(text.replace(example, value))
