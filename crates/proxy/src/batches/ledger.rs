//! All batches, in memory as they are on the disk.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::record::{Batch, BatchStatus, ID_PREFIX};
use crate::ProxyError;
use crate::refusal::Refusal;
use crate::shared::lock;
use crate::store::Store;

pub struct Ledger {
    batches: Mutex<BTreeMap<String, Batch>>,
    changed: Condvar,
}

impl Ledger {
    pub fn load(store: &Store) -> Result<Self, ProxyError> {
        let all = store.read_all::<Batch>(ID_PREFIX)?.into_iter().map(|batch| (batch.id.clone(), batch));
        Ok(Self { batches: Mutex::new(all.collect()), changed: Condvar::new() })
    }

    pub fn insert(&self, store: &Store, batch: Batch) -> Result<(), ProxyError> {
        store.write(&batch.id, &batch)?;
        lock(&self.batches).insert(batch.id.clone(), batch);
        Ok(())
    }

    pub fn read<T>(&self, id: &str, view: impl FnOnce(&Batch) -> T) -> Result<T, Refusal> {
        lock(&self.batches).get(id).map(view).ok_or_else(|| Refusal::not_found("batch"))
    }

    /// Oldest first.
    pub fn read_all<T>(&self, view: impl FnMut(&Batch) -> T) -> Vec<T> {
        lock(&self.batches).values().map(view).collect()
    }

    /// A change counts only once it is on the disk.
    pub fn update(
        &self,
        store: &Store,
        id: &str,
        change: impl FnOnce(&mut Batch) -> Result<(), ProxyError>,
    ) -> Result<(), Refusal> {
        let mut batches = lock(&self.batches);
        let stored = batches.get_mut(id).ok_or_else(|| Refusal::not_found("batch"))?;
        let mut batch = stored.clone();
        change(&mut batch)?;
        store.write(id, &batch)?;
        *stored = batch;
        self.changed.notify_all();
        Ok(())
    }

    /// Notes why the batch cannot go on, if it cannot.
    pub fn wait_for(&self, id: &str, reason: Option<String>) {
        lock(&self.batches).entry(id.into()).and_modify(|batch| batch.waiting_for = reason);
    }

    /// Sleeps for `pause`, or until the batch no longer has this `status`.
    pub fn rest(&self, id: &str, status: BatchStatus, pause: Duration) {
        drop(self.changed.wait_timeout_while(lock(&self.batches), pause, |all| all[id].status == status));
    }
}
