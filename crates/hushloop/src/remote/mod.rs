//! The client of `hushloop serve`.
//!
//! Nothing that the server can read depends on what it decrypted. A result is decrypted once, after the last request, and a
//! follow-up shows the same whatever the answer before it was.

mod keys;
mod labels;
mod submission;
#[cfg(feature = "proxy")]
mod upstream;

use std::fs::File;
use std::path::Path;
use std::{fmt, thread};

use hushloop_base::units;
use hushloop_protocol::wire::{self, List};
use hushloop_protocol::{BLOCK_BYTES, MAX_BATCH, MAX_CONTEXT, Manifest, Reader};
use hushloop_transport::{Address, Link, RemoteError, checked_job_id};

#[cfg(feature = "proxy")]
pub(crate) use self::upstream::Connection;
use crate::client::Texts;
use crate::error::Refusal;
use crate::{Answer, Answers, AsInput, Client, Error, Event, History, Job, JobStatus, Options, Stage};

/// More than any manifest that can be read.
const MAX_MANIFEST_BYTES: u64 = 70 << 20;
/// Far more jobs than a server keeps for one token. A list that goes on beyond them would never end.
const MAX_JOBS: usize = 1 << 18;

/// A connection to a server. Each call tries again, with growing pauses, while the link fails.
///
/// ```no_run
/// use hushloop::{Client, Options, Remote};
///
/// let (server, options) = (Remote::new("http://127.0.0.1:8750")?, Options::new());
/// let id = server.submit("keys", "ROMEO:", &options, |_| {})?.id;
///
/// // Hours later, in any process:
/// let job = server.wait(&id, |_| {})?;
/// println!("{}", server.fetch(&Client::open("keys")?, &job, &options, |_| {})?.text);
/// # Ok::<(), hushloop::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote {
    link: Link,
    label: Option<String>,
}

impl Remote {
    /// Checks `url`, and does not connect yet. Plain HTTP is refused unless it leads to loopback.
    ///
    /// Calls go through the proxy in `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY`, unless the server is on
    /// loopback or `NO_PROXY` lists it.
    pub fn new(url: &str) -> Result<Self, Error> {
        let address = Address::parse(url)?;
        if address.is_exposed() {
            return Err(RemoteError::Exposed(address.as_str().into()).into());
        }
        Self::allowing_http(url)
    }

    /// The same, with plain HTTP to any address. Others on the network can then read the token and change
    /// the manifest.
    pub fn allowing_http(url: &str) -> Result<Self, Error> {
        Ok(Self { link: Link::new(Address::parse(url)?)?, label: None })
    }

    /// Sends `token` with every call.
    pub fn api_key(mut self, token: &str) -> Result<Self, Error> {
        if !wire::is_token(token) {
            return Err(RemoteError::Token.into());
        }
        self.link.token = Some(token.into());
        Ok(self)
    }

    /// Whether calls cross a network without TLS, so that others could read the token or change the manifest.
    pub fn is_exposed(&self) -> bool {
        self.link.address.is_exposed()
    }

    /// Encrypts `prompt` and queues it. Keys are made in the folder `keys` if it has none, and uploaded
    /// unless the server has them. An `eval.keys` that is needed and missing is made again from the secret.
    /// Once this returns, the job outlasts both client and server processes.
    ///
    /// It reads those `options` that [`Client::create`] and [`Client::encrypt`] read.
    pub fn submit(
        &self,
        keys: impl AsRef<Path>,
        prompt: &(impl AsInput + ?Sized),
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Job, Error> {
        self.queue(keys.as_ref(), &Texts::one(prompt), options, &mut on_event)
    }

    /// The same for several prompts, as in [`Client::encrypt_batch`]. [`Self::fetch_all`] reads their answers.
    pub fn submit_batch(
        &self,
        keys: impl AsRef<Path>,
        prompts: &[impl AsInput],
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Job, Error> {
        self.queue(keys.as_ref(), &Texts::batch(prompts), options, &mut on_event)
    }

    /// The server's manifest, and a name for it in messages.
    fn manifest(&self, on_event: &mut dyn FnMut(Event)) -> Result<(Manifest, String), Error> {
        let name = format!("the manifest of {}", self.link.address.as_str());
        let file = self.link.download("/v1/manifest", MAX_MANIFEST_BYTES, on_event)?;
        Ok((Manifest::read(Reader::new(file, &name)?)?, name))
    }

    /// All jobs that the server keeps for this token, newest first.
    pub fn jobs(&self, mut on_event: impl FnMut(Event)) -> Result<Vec<Job>, Error> {
        let mut jobs = Vec::<Job>::new();
        loop {
            let after = jobs.last().map(|job| format!("?after={}", job.id)).unwrap_or_default();
            let page: List<Job> = self.link.ask("GET", &format!("/v1/jobs{after}"), &mut on_event)?;
            let is_last = !page.has_more || page.data.is_empty();
            jobs.extend(page.data);
            if is_last {
                return Ok(jobs);
            }
            if jobs.len() > MAX_JOBS {
                return Err(RemoteError::Foreign.into());
            }
        }
    }

    /// Where the job stands.
    pub fn status(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<Job, Error> {
        let job: Job = self.link.ask("GET", &format!("/v1/jobs/{}", checked_job_id(id)?), &mut on_event)?;
        if job.id == id { Ok(job) } else { Err(RemoteError::Foreign.into()) }
    }

    /// Waits until the job has ended, in whichever way.
    pub fn wait(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<Job, Error> {
        let mut told = None;
        loop {
            let job = self.status(id, &mut on_event)?;
            if job.status.has_ended() {
                return Ok(job);
            }
            let place = job.queue_position.filter(|&place| place > 0);
            let queued = || place.map(|place| format!("The job is number {place} in the queue"));
            let news =
                job.waiting_for.as_ref().map(|want| format!("The job waits for {want}")).or_else(queued);
            match &news {
                Some(line) if news != told => {
                    let start = job.seconds_to_start.filter(|&seconds| seconds >= 1.0).map(units::time);
                    let start = start.map(|time| format!(", and starts in about {time}")).unwrap_or_default();
                    on_event(Event::Notice(&format!("{line}{start}")));
                }
                // Calibration and loading the keys come first, and would spoil an estimate from the speed so far.
                None if job.seconds_left.is_some() => {
                    on_event(Event::progress(Stage::Generation, job.progress));
                }
                _ => {}
            }
            told = news;
            thread::sleep(job.pause());
        }
    }

    /// Downloads and decrypts the tokens that `job` has finished, which may be more by now, or none. The response
    /// to another request is refused.
    ///
    /// Let nothing that the server can observe depend on the answer, not even [`Self::cancel`] after an
    /// end token. [`Client::decrypt`] says why.
    pub fn fetch(
        &self,
        client: &Client,
        job: &Job,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Answer, Error> {
        let nothing = Answer::empty(client.0.stamp().public.secure);
        self.result(client, job, &mut on_event)?
            .map_or(Ok(nothing), |file| client.read_answer(file, &bound_to(job, options)))
    }

    /// The same for any job, a batch included. There are no answers until a token is finished.
    pub fn fetch_all(
        &self,
        client: &Client,
        job: &Job,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Answers, Error> {
        let nothing = Answers::new(Vec::new(), false, None);
        self.result(client, job, &mut on_event)?
            .map_or(Ok(nothing), |file| client.read_answers(file, &bound_to(job, options)))
    }

    /// Downloads the result of a completed `job` whose cache the server has [kept](Options::keep), and reads it as
    /// [`Client::history`] does.
    pub fn history(
        &self,
        client: &Client,
        job: &Job,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<History, Error> {
        if job.status != JobStatus::Completed {
            return Err(Refusal::UnfinishedTurn(job.status.name()).into());
        }
        job.cache_bytes.ok_or(Refusal::NotKept)?;
        let file = self.result(client, job, &mut on_event)?.ok_or(RemoteError::Foreign)?;
        client.read_history(file, &bound_to(job, options))
    }

    fn result(
        &self,
        client: &Client,
        job: &Job,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Option<Reader<File>>, Error> {
        job.require_stamp(client.0.stamp())?;
        if job.tokens_done == 0 {
            return Ok(None);
        }
        let public = &client.0.stamp().public;
        let parts = job.new_tokens.min(MAX_CONTEXT) as u64
            * (MAX_BATCH * (public.ciphertexts_per_token(1) + 1)) as u64;
        let most = parts * public.preset.ciphertext_bytes(0) + 2 * BLOCK_BYTES as u64;
        let file =
            self.link.download(&format!("/v1/jobs/{}/result", checked_job_id(&job.id)?), most, on_event)?;
        Ok(Some(Reader::new(file, format!("the result of {}", job.id))?))
    }

    /// Stops a job for good. Its finished tokens can still be fetched.
    pub fn cancel(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<Job, Error> {
        self.link.ask("POST", &format!("/v1/jobs/{}/cancel", checked_job_id(id)?), &mut on_event)
    }

    /// Removes a job that has ended, and its result, from the server. One that is gone already is no error.
    pub fn delete(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<(), Error> {
        self.link.delete(&format!("/v1/jobs/{}", checked_job_id(id)?), &mut on_event)
    }
}

/// `options` that refuse the response to any request but that of `job`. A job of format version 1 or 2 has no id to compare.
fn bound_to(job: &Job, options: &Options) -> Options {
    job.request_id.iter().fold(options.clone(), Options::answering)
}

impl fmt::Debug for Remote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Remote").field("url", &self.link.address.as_str()).finish_non_exhaustive()
    }
}
