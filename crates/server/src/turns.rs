//! The order of the queue, in which clients take turns, and when each job should start.

use std::collections::HashMap;
use std::sync::Mutex;

use hushloop_protocol::wire::JobStatus;
use hushloop_protocol::{Reader, RequestReader};

use crate::Expert;
use crate::board::{Board, Progress};
use crate::lock::lock;
use crate::owner::Owner;
use crate::store::{JobRow, Store, Stored};

pub(crate) struct Turns(Mutex<Ledger>);

struct Ledger {
    /// The clients that have had a turn, the latest last.
    served: Vec<Owner>,
    running: Option<String>,
    /// The planner's seconds for each unfinished job that it has been asked about, if it could tell.
    estimates: HashMap<String, Option<f64>>,
    /// The seconds that this machine takes for each second of the planner's estimate, as last seen.
    speed_factor: f64,
}

/// Where an unfinished job is in the queue.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    /// Zero for the running job, and one for the next.
    pub position: usize,
    pub seconds_to_start: Option<f64>,
}

impl Turns {
    pub fn new(served: Vec<Owner>) -> Self {
        Self(Mutex::new(Ledger { served, running: None, estimates: HashMap::new(), speed_factor: 1.0 }))
    }

    /// Sends the job's owner to the back of the line.
    pub fn begin(&self, job: &JobRow) {
        let mut ledger = lock(&self.0);
        ledger.served.retain(|owner| *owner != job.owner);
        ledger.served.push(job.owner.clone());
        ledger.running = Some(job.id.clone());
    }

    pub fn end(&self) {
        lock(&self.0).running = None;
    }

    /// Everyone's unfinished jobs, in the order in which they would run if no more came.
    ///
    /// Each round takes the oldest job of every client, starting with the client that has waited longest for a turn.
    pub fn lineup(&self, store: &Store, board: &Board) -> Stored<Vec<(JobRow, Progress)>> {
        let jobs = store.unfinished_jobs()?;
        let ledger = lock(&self.0);
        let mut rounds = HashMap::new();
        let rank = |(place, job): (usize, JobRow)| {
            let (progress, is_running) = (board.progress(&job.id), ledger.running.as_ref() == Some(&job.id));
            let next: &mut usize = rounds.entry(job.owner.clone()).or_default();
            let round = *next;
            // A job that waits for memory does not use up its client's turn.
            *next += usize::from(!is_running && progress.waiting_for.is_none());
            let turn = ledger.served.iter().position(|owner| *owner == job.owner);
            let is_new = job.status != JobStatus::InProgress;
            ((!is_running, job.yields, is_new, round, turn, place), job, progress)
        };
        let mut ranked: Vec<_> = jobs.into_iter().enumerate().map(rank).collect();
        ranked.sort_by_key(|(rank, ..)| *rank);
        Ok(ranked.into_iter().map(|(_, job, progress)| (job, progress)).collect())
    }

    /// The standing of each unfinished job, by its id.
    pub fn standings(&self, store: &Store, board: &Board) -> Stored<HashMap<String, Standing>> {
        let lineup = self.lineup(store, board)?;
        let first = usize::from(lineup.first().is_some_and(|(job, _)| job.status != JobStatus::InProgress));
        let mut ledger = lock(&self.0);
        let (mut standings, mut ahead) = (HashMap::new(), Some(0.0));
        for (position, (job, progress)) in (first..).zip(lineup) {
            let done = progress.share.unwrap_or(job.tokens_done as f64 / job.new_tokens as f64);
            let planned = ledger.estimates.get(&job.id).copied().flatten().map(|whole| whole * (1.0 - done));
            if let Some((left, planned)) = progress.seconds_left.zip(planned.filter(|&planned| planned > 0.0))
            {
                ledger.speed_factor = left / planned;
            }
            let is_held = progress.waiting_for.is_some();
            let seconds_to_start = ahead.filter(|_| position > 0 && !is_held);
            let own = match is_held {
                // Nobody knows how long a full disk stays full. A job that lacks memory lets the others pass.
                true => (position > 0).then_some(0.0),
                false => progress.seconds_left.or(planned.map(|seconds| seconds * ledger.speed_factor)),
            };
            ahead = ahead.zip(own).map(|(ahead, own)| ahead + own);
            standings.insert(job.id, Standing { position, seconds_to_start });
        }
        Ok(standings)
    }

    /// Has the planner estimate one job that another waits behind, and says whether there was one to estimate.
    pub fn estimate_next(&self, store: &Store, board: &Board, expert: &dyn Expert) -> bool {
        let mut lineup = self.lineup(store, board).unwrap_or_default();
        let mut ledger = lock(&self.0);
        ledger.estimates.retain(|id, _| lineup.iter().any(|(job, _)| job.id == *id));
        lineup.pop();
        let Some((job, _)) = lineup.into_iter().find(|(job, _)| !ledger.estimates.contains_key(&job.id))
        else {
            return false;
        };
        // A job that makes the planner panic is not tried again.
        ledger.estimates.insert(job.id.clone(), None);
        drop(ledger);
        let request = Reader::open(&store.job_files(&job.id).request).and_then(RequestReader::new);
        let seconds = request.ok().and_then(|request| expert.seconds(request.job()));
        lock(&self.0).estimates.insert(job.id, seconds);
        true
    }
}
