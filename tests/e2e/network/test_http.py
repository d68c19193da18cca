"""Unusual but valid HTTP passes the proxy, and what is ambiguous does not."""
import json

import pytest

from harness import ok
from servers import StreamServer, WebServer

DOCS = "docs.example.com"
GET_DOCS = [{"name": "web.get", "allowlist": [DOCS]}]

# Sends each argument to the proxy on a connection of its own, and prints the replies as JSON.
RAW = """
import json, os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])

def ask(request):
    with socket.create_connection((proxy.hostname, proxy.port)) as connection:
        connection.sendall(request.encode())
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read().decode("latin-1")

print(json.dumps([ask(request) for request in sys.argv[1:]]))
"""
TRY = "try() { curl -sS -o /dev/null -w '%{http_code} ' \"$@\"; }\n"


def requests(*methods, allow=DOCS):
    listed = {"methods": list(methods)} if methods else {}
    return [{"name": "web.request", "allowlist": [allow], "requiresHumanApproval": False, **listed}]


@pytest.mark.parametrize("tls", [False, True])
def test_any_method_passes_only_under_web_request(box, tls):
    methods = ["QUERY", "PROPFIND", "BASELINE-CONTROL", "BAN"]
    url = f"{'https' if tls else 'http'}://{DOCS}/"
    script = TRY + "".join(f"try -X {method} -d q {url}; try -X {method} {url}\n"
                           for method in methods)
    with WebServer(tls=tls, default="page") as site:
        def statuses(script, grant):
            return ok(box.sh(script, grant=grant, flags=site.flags(DOCS))).split()

        assert statuses(script, GET_DOCS + requests("POST")) == ["403"] * 8
        assert statuses(TRY + f"try -X TRACK {url}; try -X get {url}; try -X TRACE {url}",
                        GET_DOCS + requests()) == ["403"] * 3
        assert site.requests == []
        assert statuses(script, requests(*methods)) == ["200"] * 8
    assert [(seen.method, seen.body) for seen in site.requests] == [
        (method, body) for method in methods for body in (b"q", b"")]


def test_options_about_the_whole_server_needs_the_whole_host(box):
    ask = "try -X OPTIONS --request-target '*'"
    script = TRY + f"""
        {ask} http://{DOCS}; {ask} -p http://{DOCS}; {ask} --noproxy '*' http://{DOCS}
        try -X OPTIONS --request-target http://{DOCS} http://{DOCS}
        try -X OPTIONS http://{DOCS}/; try -X POST --request-target '*' -p http://{DOCS}
    """
    with WebServer(default="page") as site:
        def statuses(grant):
            return ok(box.sh(script, grant=grant, flags=site.flags(DOCS))).split()

        assert statuses(GET_DOCS + requests(allow=f"{DOCS}/api")) == ["403"] * 6
        assert statuses(requests()) == ["200"] * 5 + ["403"]
    assert [seen.path for seen in site.requests] == ["*"] * 4 + ["/"]


def test_options_about_the_whole_server_reaches_an_upstream_proxy_as_a_bare_url(box):
    with WebServer(default="page") as company:
        ok(box.run("curl", "-sSf", "-X", "OPTIONS", "--request-target", "*", f"http://{DOCS}",
                   grant=requests(), env={"http_proxy": f"127.0.0.1:{company.port}"}))
    assert [seen.path for seen in company.requests] == [f"http://{DOCS}"]


OK, CHUNKED = "HTTP/1.1 200 OK\r\n", "Transfer-Encoding: chunked\r\n\r\n"
VALID_REPLIES = [
    OK + "Content-Length: 4\r\nX: y\r\ncontent-length: 4\r\n\r\npage",
    OK + "Content-Length: 4 , 4\r\n\r\npage",
    OK + "Content-Length:\t4\t\r\n\r\npage",
    OK + "Content-Length: 004\r\n\r\npage",
    OK + "Empty:\r\nLatin: caf\xe9\r\nContent-Length: 4\r\n\r\npage",
    OK + "Upgrade: h2,h2c\r\nConnection: Upgrade\r\nContent-Length: 4\r\n\r\npage",
    OK + CHUNKED + '02;a;b="c d"\r\npa\r\n2\r\nge\r\n000\r\nDigest: x\r\n\r\n',
    OK + "Transfer-Encoding: chunked \r\n\r\n4\r\npage\r\n0\r\n\r\n",
    "HTTP/1.1 200 \r\nContent-Length: 4\r\n\r\npage",
    "HTTP/1.1 200 Caf\xe9\r\nContent-Length: 4\r\n\r\npage",
    "HTTP/1.0 200 OK\r\n\r\npage",
    "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n" + OK + "\r\npage",
]
AMBIGUOUS_REPLIES = [
    OK + "Content-Length: 4\r\nContent-Length: 2\r\n\r\npage",
    OK + "Content-Length: 4, 2\r\n\r\npage",
    OK + "Content-Length: 4\r\nContent-Length: 4, 44\r\n\r\npage",
    OK + "Content-Length: 4,\r\n\r\npage",
    OK + "Content-Length: 4\r\nContent-Length: 4\r\n" + CHUNKED + "0\r\n\r\n",
]


def test_valid_replies_pass_and_ambiguous_ones_do_not(box):
    empty = ["HTTP/1.1 204 None\r\nContent-Length: 0\r\n\r\n", "HTTP/1.1 304 Same\r\n" + CHUNKED]
    replies = VALID_REPLIES + empty + AMBIGUOUS_REPLIES

    def serve(connection):
        number = int(connection.recv(4096).split()[1][1:])
        connection.sendall(replies[number].encode("latin-1"))

    with StreamServer(serve) as server:
        output = ok(box.run(
            "curl", "-sS", "-w", "%{http_code}|", f"{DOCS}/[0-{len(replies) - 1}]",
            grant=GET_DOCS, flags=["--connect-to", f"{DOCS}:80:127.0.0.1:{server.port}"]))
    got = dict(zip(replies, output.split("|")))
    assert {reply: got[reply] for reply in VALID_REPLIES if got[reply] != "page200"} == {}
    assert [got[reply] for reply in empty] == ["204", "304"]
    for reply in AMBIGUOUS_REPLIES:
        assert "malformed" in got[reply] and got[reply].endswith("502"), reply


def test_valid_requests_pass_as_they_were_meant(box):
    post, get = f"POST http://{DOCS}/ HTTP/1.1\r\n", f"GET http://{DOCS}/ HTTP/1.1\r\n"
    valid = [
        "\r\n\r\n" + post + "Content-Length: 4\r\n\r\nbody\r\n",
        post + "Content-Length:\t4\t\r\n\r\nbody",
        post + CHUNKED + "2;a=b\r\nbo\r\n2\r\ndy\r\n0\r\nDigest: x\r\n\r\n",
        post + "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 4\r\n\r\nbody",
        f"POST HTTP://{DOCS.upper()}:80?q HTTP/1.0\r\nContent-Length: 4\r\n\r\nbody",
    ]
    codings = {"gzip;q=0, br": "identity", "gzip ; q=0.000": "identity", "br, GZIP;q=0.1": "gzip"}
    ambiguous = [post + "Content-Length: 4\r\nContent-Length: 4\r\n\r\nbody",
                 post + "Content-Length: 4, 4\r\n\r\nbody", " " + get + "\r\n",
                 get.replace("GET", "G(T") + "\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]
    with WebServer(default="page") as site:
        replies = json.loads(ok(box.python(
            RAW, *valid, *(f"{get}Accept-Encoding: {coding}\r\n\r\n" for coding in codings),
            *ambiguous, grant=GET_DOCS + requests("POST"), flags=site.flags(DOCS))))
    assert [[part[:3] for part in reply.split("HTTP/1.1 ")[1:]] for reply in replies] == (
        [["200"]] * (len(valid) + len(codings)) + [["400"]] * len(ambiguous))
    assert [seen.body for seen in site.requests[:len(valid)]] == [b"body"] * len(valid)
    assert [seen.headers["Accept-Encoding"] for seen in site.requests[len(valid):]] == [
        *codings.values()]
