//! Work that outlasts a connection and a restart: a file of calls, which becomes a file of replies.

mod groups;
mod ledger;
mod record;
mod runner;

use std::sync::Arc;
use std::thread;

use serde_json::Value;

use self::ledger::Ledger;
use self::record::{Batch, WINDOW};
use self::runner::Runner;
use crate::ProxyError;
use crate::call::Parameters;
use crate::files::{self, StoredFile};
use crate::refusal::Refusal;
use crate::shared::Shared;

pub struct Batches {
    shared: Arc<Shared>,
    ledger: Arc<Ledger>,
}

impl Batches {
    pub fn load(shared: Arc<Shared>) -> Result<Self, ProxyError> {
        Ok(Self { ledger: Ledger::load(&shared.store)?.into(), shared })
    }

    /// Goes on with those that an earlier process has left unfinished.
    pub fn resume(&self) {
        let unfinished = self.ledger.read_all(|batch| (!batch.has_ended()).then(|| batch.clone()));
        unfinished.into_iter().flatten().for_each(|batch| self.run(batch));
    }

    pub fn create(&self, mut given: Parameters) -> Result<Value, Refusal> {
        let Shared { store, settings, .. } = &*self.shared;
        let input: String = given.require("input_file_id", "the id of a file", |_| true)?;
        let endpoint = given.require("endpoint", "/v1/completions or /v1/chat/completions", |_| true)?;
        let metadata = given.take("metadata", "an object of strings", |_| true)?;
        given.finish(|name, value| name == "completion_window" && *value == WINDOW)?;
        let input = StoredFile::find(store, &input).map_err(|refusal| refusal.about("input_file_id"))?;
        if input.purpose != files::INPUT {
            return Err(Refusal::invalid("input_file_id", "names the output of a batch, and no input"));
        }
        let batch = Batch::new(&input, &input.content(store)?, endpoint, settings.tokens, metadata);
        self.ledger.insert(store, batch.clone())?;
        let reply = batch.json();
        if !batch.has_ended() {
            self.run(batch);
        }
        Ok(reply)
    }

    pub fn get(&self, id: &str) -> Result<Value, Refusal> {
        self.ledger.read(id, Batch::json)
    }

    pub fn all(&self) -> Vec<Value> {
        self.ledger.read_all(Batch::json)
    }

    /// One that has ended stays as it is.
    pub fn cancel(&self, id: &str) -> Result<Value, Refusal> {
        self.ledger.update(&self.shared.store, id, |batch| {
            batch.cancel();
            Ok(())
        })?;
        self.get(id)
    }

    fn run(&self, batch: Batch) {
        let (shared, ledger, id) = (self.shared.clone(), self.ledger.clone(), batch.id.clone());
        if let Err(error) = thread::Builder::new().spawn(move || Runner::new(&shared, &ledger, batch).run()) {
            self.shared.note(format!(
                "{id}: waiting for a restart of the proxy, because no thread could start: {error}"
            ));
        }
    }
}
