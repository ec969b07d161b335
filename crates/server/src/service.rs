//! Starting and stopping the service.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hushloop_protocol::Manifest;
use tokio::sync::oneshot;

use crate::access::Access;
use crate::board::Board;
use crate::http::{Listener, tls_acceptor};
use crate::offer::{Expert, Offer};
use crate::queue;
use crate::shared::Shared;
use crate::store::Store;
use crate::traffic::Traffic;
use crate::turns::Turns;
use crate::{Halt, Settings, StartError, Task};

/// A service that answers requests until it is dropped. Its jobs run in [`Service::work`].
pub struct Service {
    shared: Arc<Shared>,
    url: String,
    is_exposed: bool,
    /// Dropping the sender ends the thread.
    http: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Makes [`Service::work`] return. A running job goes on from its checkpoint at the next start.
#[derive(Clone)]
pub struct Stopper(std::sync::Weak<Shared>);

impl Service {
    /// Opens the folder `data`, and starts to listen. `complete` does any long work on the manifest, once all else
    /// has been checked.
    pub fn start(
        mut manifest: Manifest,
        complete: impl FnOnce(&mut Manifest),
        expert: Box<dyn Expert>,
        data: &Path,
        settings: &Settings,
    ) -> Result<Self, StartError> {
        let access = Access::new(settings)?;
        let tls = settings.tls.as_ref().map(|(chain, key)| tls_acceptor(chain, key)).transpose()?;
        let host = settings.host.trim_start_matches('[').trim_end_matches(']');
        let unavailable = |error| StartError::Listen(format!("{host}, port {}", settings.port), error);
        let addresses: Vec<SocketAddr> =
            (host, settings.port).to_socket_addrs().map_err(unavailable)?.collect();
        if access.is_open() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(StartError::Exposed(host.into()));
        }
        let socket = TcpListener::bind(&addresses[..]).map_err(unavailable)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = socket.local_addr().map_err(unavailable)?;
        let (url, is_exposed) =
            (format!("{scheme}://{address}"), tls.is_none() && !address.ip().is_loopback());

        let limits = settings.limits;
        let store = Store::open(data, &manifest.header.public, limits)?;
        complete(&mut manifest);
        let offer = Offer::new(manifest, expert, settings).map_err(StartError::System)?;
        let served = store.served().map_err(|error| StartError::Data(data.into(), error.to_string()))?;
        let shared = Arc::new(Shared {
            access,
            board: Board::default(),
            limits,
            offer,
            store,
            traffic: Traffic::default(),
            turns: Turns::new(served),
        });
        let listener = Listener::new(socket, tls, shared.clone()).map_err(StartError::System)?;
        let (alive, dropped) = oneshot::channel();
        let http = thread::Builder::new().name("http".into()).spawn(move || listener.serve_until(dropped));
        Ok(Self { shared, url, is_exposed, http: Some((alive, http.map_err(StartError::System)?)) })
    }

    /// Where it listens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether other machines can reach it without TLS.
    pub fn is_exposed(&self) -> bool {
        self.is_exposed
    }

    /// A handle for another thread.
    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::downgrade(&self.shared))
    }

    /// Gives the jobs to `run`, one at a time and on this thread, until the service is stopped.
    /// `log` gets a line for each thing that an operator should know.
    pub fn work(&self, run: &mut dyn FnMut(&mut Task) -> Result<(), Halt>, log: &mut dyn FnMut(&str)) {
        self.shared.access.introductions().for_each(|line| log(&line));
        queue::work(&self.shared, run, log);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.http.take() {
            drop(alive);
            // A panic of that thread has been printed already.
            let _ = thread.join();
        }
    }
}

impl Stopper {
    /// Returns at once.
    pub fn stop(&self) {
        if let Some(shared) = self.0.upgrade() {
            shared.board.stop();
        }
    }
}
