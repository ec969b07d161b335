//! Takes one batch from wherever it stands to its end.

use std::time::Duration;

use hushloop_protocol::wire::{Job, JobStatus};
use serde_json::Value;

use super::groups::Group;
use super::ledger::Ledger;
use super::record::{Batch, BatchStatus};
use crate::call::{Call, Parameters};
use crate::refusal::{JOB_MISSING, Refusal, SERVER_ERROR};
use crate::reply::Reply;
use crate::shared::{Settings, Shared};

/// The pause after a failure that may pass.
const SETBACK_PAUSE: Duration = Duration::from_secs(30);

/// Fewer than a server queues for one client by default, so that other calls still get in.
const MOST_QUEUED: usize = 48;

/// A line's index, and what becomes of it.
type Outcome = (usize, Result<Value, Refusal>);

pub struct Runner<'a> {
    shared: &'a Shared,
    ledger: &'a Ledger,
    id: String,
    /// Those that have no reply yet, in the order of their jobs.
    groups: Vec<Group>,
    /// Those that are not on the disk yet.
    outcomes: Vec<Outcome>,
    /// The jobs that those came from.
    collected: Vec<Job>,
    /// Whether the server has taken no further job since one last ended.
    is_blocked: bool,
}

impl<'a> Runner<'a> {
    pub fn new(shared: &'a Shared, ledger: &'a Ledger, batch: Batch) -> Self {
        let settings = Settings { tokens: batch.tokens, keep: false, ..shared.settings };
        let (mut groups, mut outcomes) = (Vec::new(), Vec::new());
        for (index, line) in batch.lines.into_iter().enumerate().filter(|(_, line)| line.reply.is_none()) {
            match Parameters::new(line.body)
                .and_then(|given| Call::read(batch.endpoint, given, settings, shared))
            {
                Ok(call) if call.stream => outcomes.push((index, Err(Refusal::unsupported("stream")))),
                Ok(call) => Group::place(&mut groups, index, call),
                Err(refusal) => outcomes.push((index, Err(refusal))),
            }
        }
        Self { shared, ledger, id: batch.id, groups, outcomes, collected: Vec::new(), is_blocked: false }
    }

    pub fn run(mut self) {
        while let Ok(status @ (BatchStatus::InProgress | BatchStatus::Cancelling)) =
            self.ledger.read(&self.id, |batch| batch.status)
        {
            let outcome = self.step(status);
            self.ledger.wait_for(&self.id, outcome.as_ref().err().map(|refusal| refusal.message.clone()));
            let pause = outcome.unwrap_or_else(|refusal| {
                self.shared.note(format!("{}: waiting, because {}", self.id, refusal.message));
                SETBACK_PAUSE
            });
            self.ledger.rest(&self.id, status, pause);
        }
        self.shared.note(format!("{}: ended", self.id));
    }

    /// Does the next thing that can be done, and says how long to pause.
    fn step(&mut self, status: BatchStatus) -> Result<Duration, Refusal> {
        let (Shared { store, upstream, .. }, on_event) = (self.shared, &mut self.shared.notices());
        if !self.outcomes.is_empty() {
            self.ledger.update(store, &self.id, |batch| {
                self.outcomes.iter().cloned().for_each(|(line, reply)| batch.answer(line, reply));
                Ok(())
            })?;
            self.outcomes.clear();
            self.collected.drain(..).try_for_each(|job| upstream.forget(&job))?;
        }
        let Some(first) = self.groups.first() else {
            return self.ledger.update(store, &self.id, |batch| batch.end(store)).map(|()| Duration::ZERO);
        };
        if status == BatchStatus::Cancelling {
            return self.cancel_last().map(|()| Duration::ZERO);
        }
        // All jobs are queued as early as the server takes them, so that this machine can go offline.
        let unsent = self.groups.iter().position(|group| group.job.is_none());
        match (unsent.filter(|&at| at == 0 || at < MOST_QUEUED && !self.is_blocked), &first.job) {
            (Some(at), _) => self.submit(at)?,
            (None, Some(job)) if job.status.has_ended() => self.collect(0)?,
            (None, Some(job)) => match upstream.status(job, on_event) {
                Ok(job) => {
                    let job = self.groups[0].job.insert(job);
                    return Ok(if job.status.has_ended() { Duration::ZERO } else { job.pause() });
                }
                Err(error) => self.fail(0, error.into())?,
            },
            (None, None) => unreachable!("the first group is sent if it has no job"),
        }
        Ok(Duration::ZERO)
    }

    fn submit(&mut self, at: usize) -> Result<(), Refusal> {
        let group = &mut self.groups[at];
        match self.shared.submit(&group.label(self.shared, &self.id), &group.question(), None) {
            Ok(job) => group.job = Some(job),
            Err(refusal) if is_curable(&refusal) && at > 0 => self.is_blocked = true,
            Err(refusal) => self.fail(at, refusal)?,
        }
        Ok(())
    }

    /// Reads the answers of a group whose job has ended.
    fn collect(&mut self, at: usize) -> Result<(), Refusal> {
        let (shared, group) = (self.shared, &self.groups[at]);
        let job = group.job.as_ref().expect("the job has ended");
        let answers = match shared.answers(job, group.inputs()) {
            Ok(answers) => answers,
            Err(refusal) => return self.fail(at, refusal),
        };
        let mut rest = &answers[..];
        for (line, call) in &group.calls {
            let own =
                rest.split_off(..call.question.inputs.len()).expect("there is an answer for each input");
            self.outcomes.push((*line, Reply { shared, call, job, cached_tokens: 0 }.whole(own)));
        }
        self.collected.extend(self.groups.remove(at).job);
        self.is_blocked = false;
        Ok(())
    }

    /// Gives a group's lines the refusal, unless waiting or sending its job again may cure it.
    fn fail(&mut self, at: usize, refusal: Refusal) -> Result<(), Refusal> {
        if refusal.code == JOB_MISSING && self.groups[at].job.take().is_some() {
            return Ok(());
        }
        if is_curable(&refusal) {
            return Err(refusal);
        }
        self.outcomes
            .extend(self.groups.remove(at).calls.iter().map(|(line, _)| (*line, Err(refusal.clone()))));
        self.is_blocked = false;
        Ok(())
    }

    /// Stops the last group's job, or keeps its answers if it has them. From the last on, no job starts only to be stopped.
    fn cancel_last(&mut self) -> Result<(), Refusal> {
        let (shared, at) = (self.shared, self.groups.len() - 1);
        let group = &mut self.groups[at];
        group.job = shared.upstream.find(&group.label(shared, &self.id), &mut shared.notices())?;
        match &group.job {
            Some(job) if job.status == JobStatus::Completed => return self.collect(at),
            Some(job) if !job.status.has_ended() => shared.upstream.cancel(job, &mut shared.notices())?,
            _ => {}
        }
        self.groups.pop();
        Ok(())
    }
}

/// A batch outwaits even what only a person can mend, since its jobs may hold hours of work.
fn is_curable(refusal: &Refusal) -> bool {
    refusal.is_passing || [SERVER_ERROR, JOB_MISSING].contains(&refusal.code)
}
