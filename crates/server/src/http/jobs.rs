//! Submitting, watching and ending jobs.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use axum::body::Bytes;
use axum::http::StatusCode;
use hushloop_protocol::wire::{FILE_CONTENT, Job, JobStatus, List};
use hushloop_protocol::{JobHeader, Kind, Output, Reader, RequestReader};

use super::call::Incoming;
use super::{Call, Refusal, Reply, json};
use crate::offer::Offer;
use crate::store::{JobRow, NewJob, Stored, discard, new_id, seconds};
use crate::turns::Standing;

pub(super) const NAME: &str = "the request";
const PAGE: usize = 100;

pub(super) fn submit(call: &mut Call) -> Reply {
    let _transfer = call.transfer()?;
    call.require_content(FILE_CONTENT)?;
    let shared = call.shared.clone();
    let (store, offer) = (&shared.store, &shared.offer);
    let announced = call.number("Content-Length")?.unwrap_or(0);
    if announced > offer.request_bytes {
        return Err(Refusal::too_large("a request", offer.request_bytes));
    }
    store.require_space(announced)?;
    let idempotency_key = call.idempotency_key()?.map(str::to_owned);
    let (id, owner, idempotency_key) = (&new_id("job")[..], &call.owner, idempotency_key.as_deref());
    let path = store.job_files(id).request;

    let mut spool = Spool::new(&mut call.body, Output::create(&path, Kind::Request)?, offer.request_bytes);
    // The reader stops after the header of a file of another kind, so no secret is ever copied.
    let mut check = || {
        let request = RequestReader::new(Reader::new(&mut spool, NAME)?)?;
        let header = request.job().clone();
        require_offered(offer, &header)?;
        store.foresee(&NewJob { idempotency_key, ..NewJob::new(id, owner, &header) })?;
        let context = offer.context(&request.job().stamp.public);
        request.each_ciphertext(context, drop)?;
        Ok::<_, Refusal>(header)
    };
    let header = check().map_err(|refusal| spool.failure.take().unwrap_or(refusal))?;
    let job =
        NewJob { id, owner, idempotency_key, header: &header, cache_bytes: cache_bytes(offer, &header)? };
    spool.copy.commit()?;

    let added = store.add_job(&job, &spool.hash.finalize().to_hex());
    if added.as_ref().is_ok_and(|added| added == id) {
        call.note(format_args!("{id}: queued"));
    } else {
        discard(&path);
    }
    reply(call, store.job(owner, &added?)?.ok_or_else(|| Refusal::not_found("job"))?)
}

pub(super) fn require_offered(offer: &Offer, job: &JobHeader) -> Result<(), Refusal> {
    job.stamp.public.require_suited(&offer.public).map_err(|mismatch| match job.after {
        None => mismatch.into(),
        Some(_) => unfit(format!(
            "the conversation and this server do not belong together: {mismatch}. Any kept cache stays on the \
             server. Make keys from this server's manifest, and submit the whole conversation again"
        )),
    })?;
    let (positions, context) = (job.positions(), offer.public.context);
    if positions > context {
        return Err(unfit(match job.earlier_positions() {
            0 => format!(
                "the job takes {positions} positions, and this server's context has {context}. \
                 Shorten the prompt, or ask for fewer tokens"
            ),
            earlier => format!(
                "the conversation takes {positions} positions, {earlier} of them for its earlier turns, and this \
                 server's context has {context}. Any kept cache stays on the server. Shorten the prompt, ask for \
                 fewer tokens, or start a new conversation"
            ),
        }));
    }
    if job.logits.is_some() && !offer.scores {
        let message = "this server has scoring turned off, and returns no logits. Ask for tokens instead";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "scoring_off", message));
    }
    if job.keep && !offer.keeps {
        let message = "this server keeps no caches. Submit the whole conversation, without --keep or --after";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "keeping_off", message));
    }
    // A first turn is calibrated for the whole context that its request names, which a client must not be able to raise.
    let reach = job.stamp.public.context;
    if job.keep && job.after.is_none() && reach > context {
        return Err(unfit(format!(
            "the request begins a conversation of up to {reach} positions, and this server's context has \
             {context}. Make it again from this server's manifest"
        )));
    }
    offer.expert.vet(job).map_err(unfit)
}

/// The estimate for the cache of a job that keeps one. It takes a while, so it comes after the other checks.
pub(super) fn cache_bytes(offer: &Offer, job: &JobHeader) -> Result<Option<u64>, Refusal> {
    job.keep.then(|| offer.expert.cache_bytes(job)).transpose().map_err(unfit)
}

fn unfit(reason: String) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "mismatch", reason)
}

pub(super) fn list(call: &mut Call) -> Reply {
    let rows = call.shared.store.jobs(&call.owner, call.query("after"), PAGE + 1)?;
    let has_more = rows.len() > PAGE;
    let standings = standings(call)?;
    let jobs = rows.into_iter().take(PAGE).map(|job| describe(call, job, &standings)).collect();
    Ok(json(&List { has_more, ..List::whole(jobs) }))
}

pub(super) fn show(call: &mut Call) -> Reply {
    reply(call, find(call)?)
}

pub(super) fn cancel(call: &mut Call) -> Reply {
    let before = find(call)?;
    call.shared.store.end_job(&before.id, JobStatus::Cancelled, None)?;
    let job = find(call)?;
    if job.status != JobStatus::Cancelled {
        let message = format!("the job has {} already, so there is nothing to cancel", job.status.name());
        return Err(Refusal::conflict("job_ended", message));
    }
    // The worker logs the end of the job that it has in hand, once that has stopped.
    if !call.shared.board.cancel(&job.id) && !before.status.has_ended() {
        call.note(format_args!("{}: cancelled", job.id));
    }
    reply(call, job)
}

pub(super) fn delete(call: &mut Call) -> Reply {
    let job = find(call)?;
    if !job.status.has_ended() {
        return Err(Refusal::conflict("job_unfinished", "the job has not ended. Cancel it first"));
    }
    call.shared.store.delete_job(&job.id)?;
    call.note(format_args!("{}: deleted", job.id));
    Ok(json(&serde_json::json!({ "id": job.id, "object": "job", "deleted": true })))
}

pub(super) fn find(call: &Call) -> Result<JobRow, Refusal> {
    call.shared.store.job(&call.owner, call.id())?.ok_or_else(|| Refusal::not_found("job"))
}

pub(super) fn reply(call: &Call, job: JobRow) -> Reply {
    Ok(json(&describe(call, job, &standings(call)?)))
}

fn standings(call: &Call) -> Stored<HashMap<String, Standing>> {
    call.shared.turns.standings(&call.shared.store, &call.shared.board)
}

fn describe(call: &Call, row: JobRow, standings: &HashMap<String, Standing>) -> Job {
    let mut job = Job::new(row.id, row.status, row.key_id);
    job.request_id = row.request_id;
    job.after = row.after_request;
    job.cache_bytes = row.cache_bytes.filter(|_| row.status.has_ended());
    job.prompt_tokens = row.prompt_tokens;
    job.new_tokens = row.new_tokens;
    job.tokens_done = row.tokens_done;
    job.progress = row.tokens_done as f64 / row.new_tokens as f64;
    job.error = row.error;

    let ended_as = |status| row.ended_at.filter(|_| row.status == status);
    job.created_at = row.created_at;
    job.in_progress_at = row.started_at;
    job.completed_at = ended_as(JobStatus::Completed);
    job.failed_at = ended_as(JobStatus::Failed);
    job.cancelled_at = ended_as(JobStatus::Cancelled);
    job.expires_at = row.used_at.map(|time| time + seconds(call.shared.limits.keep));

    if !row.status.has_ended() {
        // The job may have ended since its row was read, and then it has no standing.
        let last_seen =
            Standing { position: usize::from(row.status == JobStatus::Queued), seconds_to_start: None };
        let standing = standings.get(&job.id).unwrap_or(&last_seen);
        job.queue_position = Some(standing.position);
        job.seconds_to_start = standing.seconds_to_start;
        let live = call.shared.board.progress(&job.id);
        job.progress = live.share.unwrap_or(job.progress);
        job.seconds_left = live.seconds_left;
        job.waiting_for = live.waiting_for;
    }
    job
}

/// A body as a reader, which hashes and copies what is read from it.
struct Spool<'a> {
    body: &'a mut Incoming,
    pending: Bytes,
    copy: Output,
    hash: blake3::Hasher,
    limit: u64,
    /// Why a read failed, which an `io::Error` cannot carry through the parser.
    failure: Option<Refusal>,
}

impl<'a> Spool<'a> {
    fn new(body: &'a mut Incoming, copy: Output, limit: u64) -> Self {
        Self { body, pending: Bytes::new(), copy, hash: blake3::Hasher::new(), limit, failure: None }
    }

    fn next(&mut self, most: usize) -> Result<Bytes, Refusal> {
        if self.pending.is_empty() {
            self.pending = self.body.next(|| false)?.unwrap_or_default();
        }
        let bytes = self.pending.split_to(most.min(self.pending.len()));
        if self.hash.update(&bytes).count() > self.limit {
            return Err(Refusal::too_large("a request", self.limit));
        }
        self.copy.write_all(&bytes)?;
        Ok(bytes)
    }
}

impl Read for Spool<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.next(into.len()) {
            Ok(bytes) => (&bytes[..]).read(into),
            Err(refusal) => {
                self.failure = Some(refusal);
                Err(io::Error::other("the body cannot be read"))
            }
        }
    }
}
