//! Keeping one client from crowding out the others or the running job.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use axum::http::StatusCode;

use crate::Limits;
use crate::lock::lock;
use crate::owner::Owner;

/// A client that has been quiet may spend this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);
/// How long a request waits for an upload that another request is writing.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Traffic {
    clients: Mutex<HashMap<Owner, Client>>,
    /// The uploads that a request has in hand.
    held: Mutex<HashMap<String, Weak<Wanted>>>,
    /// Responses by the first digit of their status.
    responses: [AtomicU64; 6],
}

struct Client {
    /// When its requests so far will have been paid for.
    due: Instant,
    /// Each transfer under way holds a clone.
    transfers: Arc<()>,
}

/// Counts against its client's transfers until it is dropped.
pub(crate) struct Transfer {
    _counted: Arc<()>,
}

type Wanted = std::sync::atomic::AtomicBool;

/// The sole right to change one upload, until it is dropped.
pub(crate) struct Hold(Arc<Wanted>);

impl Hold {
    /// Whether another request waits for the upload. After a cut, that is the same client on a new connection.
    pub fn is_wanted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Traffic {
    fn client<T>(&self, owner: &Owner, visit: impl FnOnce(&mut Client) -> T) -> T {
        let new = || Client { due: Instant::now(), transfers: Arc::default() };
        visit(lock(&self.clients).entry(owner.clone()).or_insert_with(new))
    }

    /// Waits for as long as `owner` is ahead of its rate.
    pub async fn throttle(&self, owner: &Owner) {
        let now = Instant::now();
        let ahead = self.client(owner, |client| {
            client.due = client.due.max(now) + Duration::from_secs(1) / Limits::REQUESTS_PER_SECOND;
            // Requests that were abandoned while they waited must not pile up into a longer wait than
            // all connections together could cause.
            let longest = Duration::from_secs(Limits::CONNECTIONS as u64) / Limits::REQUESTS_PER_SECOND;
            client.due = client.due.min(now + BURST + longest);
            client.due - now
        });
        if ahead > BURST {
            tokio::time::sleep(ahead - BURST).await;
        }
    }

    /// None if `owner` has too many transfers under way.
    pub fn transfer(&self, owner: &Owner) -> Option<Transfer> {
        self.client(owner, |client| {
            let allowed = Arc::strong_count(&client.transfers) <= Limits::TRANSFERS;
            allowed.then(|| Transfer { _counted: client.transfers.clone() })
        })
    }

    /// None if another request does not let go of the upload in time.
    pub fn hold(&self, upload: &str) -> Option<Hold> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let mut held = lock(&self.held);
            held.retain(|_, holder| holder.strong_count() > 0);
            match held.get(upload).and_then(Weak::upgrade) {
                Some(wanted) => wanted.store(true, Ordering::Relaxed),
                None => {
                    let hold = Hold(Arc::default());
                    held.insert(upload.into(), Arc::downgrade(&hold.0));
                    return Some(hold);
                }
            }
            drop(held);
            thread::sleep(Duration::from_millis(20));
        }
        None
    }

    pub fn count(&self, status: StatusCode) {
        if let Some(counter) = self.responses.get(usize::from(status.as_u16() / 100)) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn responses(&self, class: usize) -> u64 {
        self.responses[class].load(Ordering::Relaxed)
    }
}
