//! Starting and running a proxy.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use hushloop_base::{Error, Event, SystemError};

use crate::batches::Batches;
use crate::http::{App, router};
use crate::shared::Shared;
use crate::store::Store;
use crate::{ProxyError, Settings, Upstream};

/// A proxy that is answering calls.
pub struct Proxy {
    address: SocketAddr,
    api_key: String,
    log: Receiver<String>,
}

impl Proxy {
    /// Listens on loopback, and goes on with the batches in `folder`. Only once it has the port does it `connect`, which may
    /// make and upload keys.
    pub fn start<U: Upstream + 'static>(
        folder: &Path,
        settings: Settings,
        connect: impl FnOnce() -> Result<U, Error>,
    ) -> Result<Self, Error> {
        let unusable = |error| ProxyError::Listen(settings.port, error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port)).map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let upstream = Box::new(connect()?);
        let (store, (sender, log)) = (Store::open(folder)?, mpsc::channel());
        let api_key = store.api_key();
        let shared = Arc::new(Shared { upstream, store, settings, log: sender });
        let app = App { batches: Batches::load(shared.clone())?, tasks: Default::default(), shared };
        app.batches.resume();
        serve(listener, app).map_err(SystemError)?;
        Ok(Self { address, api_key, log })
    }

    /// Where it listens. A client's base address is this with `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The key that every call must bear. It stays the same for one folder.
    pub fn api_key(&self) -> &str {
        &self.api_key
    }

    /// Reports its log as notices, until the process ends. No line has a prompt or an answer.
    pub fn run(self, mut on_event: impl FnMut(Event)) {
        self.log.iter().for_each(|line| on_event(Event::Notice(&line)));
    }
}

fn serve(listener: TcpListener, app: App) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    thread::Builder::new()
        .spawn(move || runtime.block_on(axum::serve(listener, router(app.into())).into_future()))
        .map(drop)
}
