//! Addresses and proxies. `scripts/check_network.py` has the cases that need nginx, tinyproxy or OpenSSL.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::thread;

use hushloop::Remote;

use crate::host::Host;
use crate::sandbox::{INSECURE, Sandbox};

/// The server's address is no loopback address, but it leads to this test's own socket, as does the proxy's.
#[test]
fn plain_http_beyond_loopback_is_sent_only_when_allowed() {
    let (client, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let (url, proxy) = (format!("http://0.0.0.0:{port}"), format!("127.0.0.1:{port}"));
    let run = |line: &str| {
        client.run_in(&[("http_proxy", &proxy), ("HUSHLOOP_SERVER", &url), ("HUSHLOOP_KEYS", "keys")], line)
    };
    let submit = format!("submit {INSECURE} O");
    for line in [&submit, "jobs", "status job_0", "fetch job_0", "cancel job_0", "delete job_0"] {
        client.refused(|| run(line), &["plain HTTP", "--allow-http"]);
    }
    assert!(Remote::new(&url).is_err() && Remote::allowing_http(&url).unwrap().is_exposed());
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    listener.set_nonblocking(false).unwrap();
    let answer = thread::spawn(move || {
        let (mut stream, body) =
            (listener.accept().unwrap().0, r#"{"object":"list","data":[],"has_more":false}"#);
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        head
    });
    assert!(run("jobs --allow-http").done().stderr.contains("warning: without https"));
    assert_eq!(answer.join().unwrap()[0], format!("GET {url}/v1/jobs HTTP/1.1"));
}

#[test]
fn loopback_needs_no_proxy_and_a_wrong_address_is_explained() {
    let (host, client, proxy) = (Host::new(""), Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let variables = [("all_proxy", &proxy.local_addr().unwrap().to_string()[..])];
    client.run_in(&variables, &format!("jobs --server {}", host.url)).done();
    client.refuses(&format!("jobs --server {}/v1/", host.url), &["ends in /v1"]);
    client.refuses(&format!("delete job_0 --server {}/v1", host.url), &["ends in /v1"]);
    client.refuses(&format!("jobs --server {}", host.url.replace("http", "https")), &["does not speak TLS"]);
}
