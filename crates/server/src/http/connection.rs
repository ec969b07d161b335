//! Sockets: accepting, TLS, and the limits on connections that say nothing.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{Method, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::{Admitted, Refusal, router};
use crate::shared::Shared;
use crate::{Limits, StartError, log};

/// The most that a request's line and headers may take, and the most that a connection buffers.
const BUFFER_BYTES: usize = 128 << 10;
/// How long the rest of a refused body is read and dropped. Closing at once would reset the connection,
/// and a client that is still sending would never see the refusal.
const LINGER: Duration = Duration::from_secs(30);
/// Connections beyond the limit that are told so. Any more are closed without a word.
const TURNED_AWAY: usize = 64;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
const ESTIMATE_INTERVAL: Duration = Duration::from_secs(1);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

pub(crate) fn tls_acceptor(chain_file: &Path, key_file: &Path) -> Result<TlsAcceptor, StartError> {
    let unusable =
        |path: &Path, error: &dyn std::fmt::Display| StartError::Tls(path.into(), error.to_string());
    let chain: Vec<_> = CertificateDer::pem_file_iter(chain_file)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(chain_file, &error))?;
    // The parser's own message could quote the key.
    let key = PrivateKeyDer::from_pem_file(key_file)
        .map_err(|_| unusable(key_file, &"no private key can be read from it"))?;
    #[allow(deprecated, reason = "the other provider would add a large C library to every build")]
    let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| unusable(chain_file, &error))?;
    Ok(Arc::new(config).into())
}

pub(crate) struct Listener {
    socket: TcpListener,
    door: Door,
    runtime: Runtime,
}

/// What each connection needs.
#[derive(Clone)]
struct Door {
    shared: Arc<Shared>,
    router: Router,
    tls: Option<TlsAcceptor>,
}

struct Open {
    task: JoinHandle<()>,
    /// Whether a request is being answered, or the latest one came with a valid token.
    known: Arc<AtomicBool>,
}

impl Listener {
    pub fn new(
        socket: std::net::TcpListener,
        tls: Option<TlsAcceptor>,
        shared: Arc<Shared>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        socket.set_nonblocking(true)?;
        let socket = runtime.block_on(async { TcpListener::from_std(socket) })?;
        Ok(Self { socket, door: Door { router: router(shared.clone()), shared, tls }, runtime })
    }

    pub fn serve_until(self, dropped: oneshot::Receiver<()>) {
        self.runtime.spawn(expire(self.door.shared.clone()));
        self.runtime.spawn(estimate(self.door.shared.clone()));
        self.runtime.spawn(accept(self.socket, self.door));
        let _ = self.runtime.block_on(dropped);
    }
}

async fn expire(shared: Arc<Shared>) {
    loop {
        let sweeper = shared.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || sweeper.store.expire()).await {
            shared.board.note(log::line(None, format_args!("cannot remove what has expired: {error}")));
        }
        sleep(shared.limits.keep.clamp(Duration::from_secs(1), EXPIRY_INTERVAL)).await;
    }
}

/// Planning a long job takes a while, so no request waits for it.
async fn estimate(shared: Arc<Shared>) {
    loop {
        let planner = shared.clone();
        let estimate =
            move || planner.turns.estimate_next(&planner.store, &planner.board, &*planner.offer.expert);
        if !tokio::task::spawn_blocking(estimate).await.unwrap_or(false) {
            sleep(ESTIMATE_INTERVAL).await;
        }
    }
}

async fn accept(socket: TcpListener, door: Door) {
    let mut open = VecDeque::<Open>::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Out of descriptors, until some connection closes.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        // Silent connections need no token, so the oldest of them makes room.
        if open.len() >= Limits::CONNECTIONS
            && let Some(oldest) = open.iter().position(|connection| !connection.known.load(Ordering::Relaxed))
        {
            open.remove(oldest).inspect(|connection| connection.task.abort());
        }
        if open.len() < Limits::CONNECTIONS + TURNED_AWAY {
            let (known, welcome) = (Arc::new(AtomicBool::new(false)), open.len() < Limits::CONNECTIONS);
            open.push_back(Open {
                task: tokio::spawn(door.clone().enter(stream, welcome, known.clone())),
                known,
            });
        }
        // Lets a request that has arrived be read before a flood can displace its connection.
        tokio::task::yield_now().await;
    }
}

impl Door {
    async fn enter(self, stream: TcpStream, welcome: bool, known: Arc<AtomicBool>) {
        let idle = self.shared.limits.idle;
        // Neither option is needed for a correct answer. The second drops a client that stops reading.
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(idle));
        match &self.tls {
            None => self.converse(stream, welcome, known).await,
            Some(tls) => {
                let mut first = [TLS_HANDSHAKE];
                if timeout(idle, stream.peek(&mut first)).await.is_err() {
                    return;
                }
                if first != [TLS_HANDSHAKE] {
                    part_from(stream, Some(Refusal::plain_http())).await;
                } else if let Ok(Ok(stream)) = timeout(idle, tls.accept(stream)).await {
                    self.converse(stream, welcome, known).await;
                }
            }
        }
    }

    async fn converse(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        welcome: bool,
        known: Arc<AtomicBool>,
    ) {
        let routes = TowerToHyperService::new(self.router.clone());
        let answer = service_fn(|request| {
            known.store(true, Ordering::Relaxed);
            let response = routes.call(with_overridden_method(request));
            async {
                response.await.inspect(|response| {
                    known.store(response.extensions().get::<Admitted>().is_some(), Ordering::Relaxed);
                    self.shared.traffic.count(response.status());
                })
            }
        });
        let last_word = if welcome {
            let mut protocol = http1::Builder::new();
            protocol
                .timer(TokioTimer::new())
                .header_read_timeout(self.shared.limits.idle)
                .max_buf_size(BUFFER_BYTES);
            let served = protocol.serve_connection(TokioIo::new(&mut stream), answer).await;
            served.is_err_and(|error| error.is_timeout()).then(Refusal::idle)
        } else {
            Some(Refusal::busy("connections"))
        };
        known.store(false, Ordering::Relaxed);
        part_from(stream, last_word).await;
    }
}

async fn part_from(mut stream: impl AsyncRead + AsyncWrite + Unpin, last_word: Option<Refusal>) {
    let farewell = async {
        if let Some(refusal) = last_word {
            stream.write_all(refusal.raw().as_bytes()).await?;
        }
        // It may have been shut already.
        let _ = stream.shutdown().await;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, farewell).await;
}

/// tus lets a client that cannot send PATCH or DELETE name them in a header.
fn with_overridden_method(mut request: Request<Incoming>) -> Request<Incoming> {
    let named =
        request.headers().get("x-http-method-override").map(|name| Method::from_bytes(name.as_bytes()));
    if let Some(Ok(method @ (Method::PATCH | Method::DELETE))) = named
        && request.method() == Method::POST
        && request.uri().path().starts_with("/v1/uploads/")
    {
        *request.method_mut() = method;
    }
    request
}
