//! The client of a [`Server`](crate::Server).
//!
//! Nothing that it sends depends on what it decrypted: a result is decrypted once, after the last request.

mod job;
mod link;
mod transfer;

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::time::Duration;
use std::{fmt, thread};

use hushloop_client::{ClientError, Prompts};
use hushloop_params::Chain;
use hushloop_protocol::{
    BLOCK_BYTES, Hex, KeyHeader, Kind, MAX_BATCH, Manifest, Mismatch, PROMPT_LEVEL, Reader, Stamp, Terms,
};
use hushloop_server::wire::{self, FILE_CONTENT, List};
use hushloop_text::Tokenizer;
use indicatif::HumanBytes;

use self::job::checked_id;
pub use self::job::{Job, JobStatus};
use self::link::{Link, json};
use self::transfer::{scratch_failed, scratch_file};
use crate::client::{Texts, report_public_text};
use crate::{Answer, Answers, Client, Error, Event, Options, Stage};

/// More than any manifest that can be read.
const MAX_MANIFEST_BYTES: u64 = 70 << 20;
/// The time between two looks at a job is a tenth of what it has left, within these bounds.
const POLL_SECONDS: (f64, f64) = (0.5, 15.0);

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error(
        "the server's address is not a plain http:// or https:// URL. Give one such as http://127.0.0.1:8750"
    )]
    Url,
    #[error("the API key is not one word of printable ASCII. Check HUSHLOOP_API_KEY")]
    Token,
    #[error("that is not a job's id. Give the one that submit printed")]
    JobId,
    #[error(
        "this batch is more than the server takes in one request. The largest that would fit has {} of that length",
        crate::units::plural(*.0, "prompt")
    )]
    BatchBytes(usize),
    #[error(
        "cannot reach {0}: {1}. Check the address and that the server runs, then give the same command again"
    )]
    Unreachable(String, String),
    #[error(
        "no secure connection to the server: {0}. \
         Check that it serves https; for a private certificate authority, set SSL_CERT_FILE"
    )]
    Tls(String),
    #[error("the server refused: {0}")]
    Refused(String),
    #[error("the server answered with HTTP status {0}, and not as a Hushloop server does. Check its address")]
    Status(u16),
    #[error("the server's answer is not one that a Hushloop server gives. Check its address and its version")]
    Foreign,
    #[error(
        "the keys and the server do not belong together: {0}. Name a new folder, to make keys for this server"
    )]
    OtherTerms(Mismatch),
    #[error("the job was submitted with other keys. Name the folder that it was submitted with")]
    OtherKeys,
}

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
pub struct Remote(Link);

impl Remote {
    /// Checks `url`, and does not connect yet.
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self(Link::new(url)?))
    }

    /// Sends `token` with every call.
    pub fn api_key(mut self, token: &str) -> Result<Self, Error> {
        if !hushloop_server::is_token(token) {
            return Err(RemoteError::Token.into());
        }
        self.0.token = Some(token.into());
        Ok(self)
    }

    /// Whether calls cross a network without TLS, so that others could read the token or change the manifest.
    pub fn is_exposed(&self) -> bool {
        self.0.is_exposed
    }

    /// Encrypts `prompt` and queues it. Keys are made in the folder `keys` if it has none, and uploaded
    /// unless the server has them. Once this returns, the job outlasts both client and server processes.
    ///
    /// It reads those `options` that [`Client::create`] and [`Client::encrypt`] read.
    pub fn submit(
        &self,
        keys: impl AsRef<Path>,
        prompt: &str,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Job, Error> {
        self.queue(keys.as_ref(), &Texts::One(prompt), options, &mut on_event)
    }

    /// The same for several prompts, as in [`Client::encrypt_batch`]. [`Self::fetch_all`] reads their answers.
    pub fn submit_batch(
        &self,
        keys: impl AsRef<Path>,
        prompts: &[impl AsRef<str>],
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Job, Error> {
        self.queue(keys.as_ref(), &Texts::batch(prompts), options, &mut on_event)
    }

    fn queue(
        &self,
        folder: &Path,
        texts: &Texts,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Job, Error> {
        let Client(client) = self.keys_for(folder, texts, options, on_event)?;
        let prompts = texts.checked(client.tokenizer(), &client.manifest().header, options)?;
        check_size(&prompts, &client.stamp().terms)?;
        report_public_text(client.tokenizer(), prompts.first(), on_event)?;

        let stored: List<wire::Keys> = self.0.ask("GET", "/v1/keys", on_event)?;
        if !stored.data.iter().any(|keys| keys.key_id == client.stamp().key_id.to_string()) {
            self.0.upload(&folder.join(hushloop_client::EVALUATION_FILE), client.stamp(), on_event)?;
        }

        let mut request = scratch_file()?;
        let written = client.write_request(&mut request, &prompts, &mut Stage::Encryption.reporter(on_event));
        let length = written.and_then(|()| request.stream_position()).map_err(scratch_failed)?;
        let idempotency_key = Hex::<16>(rand::random()).to_string();
        let job = self.0.persist(on_event, |_, on_event| {
            request.rewind().map_err(scratch_failed)?;
            let call = (self.0.request("POST", "/v1/jobs"))
                .set("Content-Type", FILE_CONTENT)
                .set("Content-Length", &length.to_string())
                .set("Idempotency-Key", &idempotency_key);
            json(self.0.judge(call.send(transfer::Metered::new(&request, length, on_event)))?)
        })?;
        Ok(Job::of(job)?)
    }

    /// The keys in `folder`, which must suit the server, or else new ones.
    fn keys_for(
        &self,
        folder: &Path,
        texts: &Texts,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Client, Error> {
        let has_keys = folder.join(hushloop_client::SECRET_FILE).symlink_metadata().is_ok();
        let existing = has_keys.then(|| Client::open(folder)).transpose()?;
        let name = format!("the manifest of {}", self.0.url);
        let manifest = self.0.download("/v1/manifest", MAX_MANIFEST_BYTES, on_event)?;
        let manifest = Manifest::read(Reader::new(manifest, &name)?)?;
        let terms = &manifest.header.terms;
        options.accept(terms.preset, Path::new(&name))?;
        if let Some(client) = existing {
            client.0.stamp().terms.require_same(terms).map_err(RemoteError::OtherTerms)?;
            return Ok(client);
        }
        // A prompt that cannot be sent should cost no keys.
        let tokenizer = Tokenizer::from_json(&manifest.tokenizer_json).map_err(ClientError::Tokenizer)?;
        check_size(&texts.checked(&tokenizer, &manifest.header, options)?, terms)?;
        let client = Client::make(manifest, folder, on_event)?;
        let size = HumanBytes(client.0.evaluation_key_bytes());
        on_event(Event::Notice(&format!(
            "Made keys in {}, with {size} to upload. Keep that folder: only it can decrypt the answer",
            folder.display()
        )));
        Ok(client)
    }

    /// Where the job stands.
    pub fn status(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<Job, Error> {
        Ok(Job::of(self.0.ask("GET", &format!("/v1/jobs/{}", checked_id(id)?), &mut on_event)?)?)
    }

    /// Waits until the job has ended, in whichever way.
    pub fn wait(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<Job, Error> {
        let mut told = None;
        loop {
            let job = self.status(id, &mut on_event)?;
            if job.status.has_ended() {
                return Ok(job);
            }
            let queued = || (job.status == JobStatus::Queued).then(|| "The job is queued".to_owned());
            let news =
                job.waiting_for.as_ref().map(|want| format!("The job waits for {want}")).or_else(queued);
            match &news {
                Some(line) if news != told => on_event(Event::Notice(line)),
                // Calibration and loading the keys come first, and would spoil an estimate from the pace.
                None if job.seconds_left.is_some() => {
                    on_event(Event::Progress { stage: Stage::Generation, share: job.progress });
                }
                _ => {}
            }
            told = news;
            let pause =
                job.seconds_left.map_or(1.0, |left| (left / 10.0).clamp(POLL_SECONDS.0, POLL_SECONDS.1));
            thread::sleep(Duration::from_secs_f64(pause));
        }
    }

    /// Downloads and decrypts the tokens that `job` has finished, which may be more by now, or none.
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
        let nothing = Answer {
            text: String::new(),
            tokens: Vec::new(),
            secure: client.0.stamp().terms.secure,
            finish_reason: crate::FinishReason::Length,
        };
        self.result(client, job, &mut on_event)?.map_or(Ok(nothing), |file| client.read_answer(file, options))
    }

    /// The same for any job, a batch included. There are no answers until a token is finished.
    pub fn fetch_all(
        &self,
        client: &Client,
        job: &Job,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Answers, Error> {
        let nothing = Answers { each: Vec::new(), is_batch: false };
        self.result(client, job, &mut on_event)?
            .map_or(Ok(nothing), |file| client.read_answers(file, options))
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
        let terms = &client.0.stamp().terms;
        let parts =
            job.new_tokens.min(terms.context) as u64 * (terms.ciphertexts_per_token(MAX_BATCH) as u64 + 1);
        let most = parts * terms.preset.ciphertext_bytes(0) + 2 * BLOCK_BYTES as u64;
        let file = self.0.download(&format!("/v1/jobs/{}/result", checked_id(&job.id)?), most, on_event)?;
        Ok(Some(Reader::new(file, format!("the result of {}", job.id))?))
    }

    /// Stops a job for good. Its finished tokens can still be fetched.
    pub fn cancel(&self, id: &str, mut on_event: impl FnMut(Event)) -> Result<Job, Error> {
        Ok(Job::of(self.0.ask("POST", &format!("/v1/jobs/{}/cancel", checked_id(id)?), &mut on_event)?)?)
    }
}

impl Job {
    /// Fails unless the job was submitted with the keys in the folder `keys`.
    pub fn require_keys(&self, keys: impl AsRef<Path>) -> Result<(), Error> {
        let secret = Reader::open(&keys.as_ref().join(hushloop_client::SECRET_FILE))?;
        self.require_stamp(&secret.header::<KeyHeader>(Kind::SecretKey)?.stamp)
    }

    fn require_stamp(&self, stamp: &Stamp) -> Result<(), Error> {
        if self.key_id == stamp.key_id.to_string() { Ok(()) } else { Err(RemoteError::OtherKeys.into()) }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Remote").field("url", &self.0.url).finish_non_exhaustive()
    }
}

/// Refuses a batch that the server is sure to refuse, before any key is made or sent for it.
fn check_size(prompts: &Prompts, terms: &Terms) -> Result<(), RemoteError> {
    let primes = &terms.preset.chain().primes()[..Chain::BASE + PROMPT_LEVEL];
    let part =
        primes.iter().map(|prime| u64::from(prime.ilog2())).sum::<u64>() * terms.preset.degree() as u64 / 8;
    let noise = if prompts.first().sampling().temperature() > 0.0 { prompts.first().new_tokens() } else { 0 };
    let fits = |lanes: usize| {
        let parts = (prompts.longest() + noise) * terms.ciphertexts_per_token(lanes);
        parts as u64 * part <= terms.most_request_bytes() + BLOCK_BYTES as u64
    };
    let lanes = prompts.list().len().next_power_of_two();
    let largest = (0..=lanes.ilog2()).rev().map(|bits| 1 << bits).find(|&lanes| fits(lanes)).unwrap_or(1);
    if largest == lanes { Ok(()) } else { Err(RemoteError::BatchBytes(largest)) }
}
