"""Checks the client behind a real nginx and a real tinyproxy, and with certificates that OpenSSL makes.

Usage: python scripts/check_network.py target/release/hushloop

Everything listens on loopback. The client takes no proxy to a loopback address, so where it should take one
the server is called 0.0.0.0, which Linux leads to loopback too.
"""

import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from serving import Server, serving, until

JOB = ("ROMEO:", "-n", "1", "--no-padding")
#: With its sampling noise, its request is larger than what nginx takes in one body by default.
LONG_JOB = ("O", "-n", "40", "--temperature", "1")
MANUAL = Path(__file__).parent.parent / "docs/server.md"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log nginx.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate chain.pem;
        ssl_certificate_key key.pem;
        location / {{ proxy_pass {url}; }}
        location /tight/ {{ client_max_body_size 1k; proxy_pass {url}/; }}
        location /moved/ {{ return 301 /; }}
    }}
}}
"""
TINYPROXY = """
Listen 127.0.0.1
Port {port}
ConnectPort {target}
BasicAuth someone pass-word
LogLevel Connect
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def daemon(server: Server, name: str, *arguments: str) -> Iterator[None]:
    """Runs a program until the end of the block. What it prints goes to NAME.out."""
    program = shutil.which(name) or f"/usr/sbin/{name}"
    with (server.folder / f"{name}.out").open("w") as log:
        process = subprocess.Popen([program, *arguments], cwd=server.folder, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def await_listener(port: int) -> None:
    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(listens, 60)


def make_certificate(server: Server, without: str = "") -> None:
    """Follows the manual's own recipe, for this check's addresses."""
    recipe = re.search(r"^openssl req (.*\\\n)*.*", MANUAL.read_text(), re.MULTILINE)
    assert recipe and without in recipe[0]
    line = recipe[0].replace("IP:192.0.2.7", "IP:127.0.0.1,IP:0.0.0.0").replace(without, "")
    subprocess.run(line, shell=True, cwd=server.folder, check=True, capture_output=True)


def check_certificates(server: Server) -> None:
    server.options = ["--tls-cert", "chain.pem", "--tls-key", "key.pem"]
    server.environment["SSL_CERT_FILE"] = "chain.pem"
    make_certificate(server, without="-addext basicConstraints=critical,CA:FALSE")
    server.restart()
    server.refuses("marked as a certificate authority's", "jobs", "--server", server.url)

    make_certificate(server)
    server.restart()
    assert server.client("jobs") == {"jobs": []}
    server.refuses("subjectAltName", "jobs", "--server", server.url.replace("127.0.0.1", "localhost"))
    server.refuses("serves HTTPS", "jobs", "--server", server.url.replace("https", "http"))
    server.options = []
    server.restart()
    print("The manual's certificate works, and OpenSSL's default one is explained", flush=True)


def check_nginx(server: Server, url: str) -> None:
    submit = ("submit", "--keys", "keys", *server.params, "--server")
    server.refuses("client_max_body_size", *submit, f"{url}/tight", *JOB)
    server.refuses("start the address with https://", "jobs", "--server", url.replace("https", "http"))
    server.refuses("ends in /v1", "jobs", "--server", f"{url}/v1")
    server.refuses("redirects to", "jobs", "--server", f"{url}/moved")

    answer = server.hushloop(*submit, url, "--wait", *JOB)
    server.assert_as_in_plain(answer, *JOB)
    long = server.hushloop(*submit, url, *LONG_JOB)["id"]
    size = (server.folder / f"data/jobs/{long}.request").stat().st_size
    assert size > 3 << 20, size
    server.hushloop("cancel", "--server", url, long)
    assert '" 413 ' in (server.folder / "nginx.log").read_text()
    print(f"Keys and a request of {size} bytes passed nginx with its default limits", flush=True)


def check_proxy(server: Server, url: str, port: int) -> None:
    def tunnels() -> int:
        return (server.folder / "tinyproxy.out").read_text().count("CONNECT 0.0.0.0:")

    jobs = ("jobs", "--server", url)
    server.environment["HTTPS_PROXY"] = f"http://127.0.0.1:{port}"
    server.refuses("asks for a user and a password", *jobs)
    server.environment["HTTPS_PROXY"] = f"https://someone:pass-word@127.0.0.1:{port}"
    assert "pass-word" not in server.refuses("is not an http:// or socks5:// address", *jobs)

    server.environment["HTTPS_PROXY"] = f"http://someone:pass%2Dword@127.0.0.1:{port}"
    before = tunnels()
    answer = server.hushloop("submit", "--server", url, "--keys", "new-keys", *server.params, "--wait", *JOB)
    server.assert_as_in_plain(answer, *JOB)
    assert tunnels() > before
    forbidden = server.url.replace("http://127.0.0.1", "https://0.0.0.0")
    assert "word" not in server.refuses(f"through the proxy 127.0.0.1:{port}", "jobs", "--server", forbidden)

    before = tunnels()
    server.environment["NO_PROXY"] = "localhost, 0.0.0.0"
    assert server.hushloop(*jobs)["jobs"][0]["id"] == answer["id"] and tunnels() == before
    print("A job went through tinyproxy, and NO_PROXY led past it", flush=True)


def main() -> None:
    with serving(Path(sys.argv[1]), "insecure-test") as server:
        check_certificates(server)
        front = free_port()
        (server.folder / "nginx.conf").write_text(NGINX.format(port=front, url=server.url))
        with daemon(server, "nginx", "-p", str(server.folder), "-c", "nginx.conf", "-e", "stderr"):
            await_listener(front)
            check_nginx(server, f"https://127.0.0.1:{front}")
            proxy = free_port()
            (server.folder / "tinyproxy.conf").write_text(TINYPROXY.format(port=proxy, target=front))
            with daemon(server, "tinyproxy", "-d", "-c", "tinyproxy.conf"):
                await_listener(proxy)
                check_proxy(server, f"https://0.0.0.0:{front}", proxy)


if __name__ == "__main__":
    main()
