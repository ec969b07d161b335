//! One request under way: its calibration, its encrypted KV cache and its finished tokens.

use std::io::{self, Read, Write};
use std::path::Path;

use hushloop_base::Error;
use hushloop_ckks::{Context, ResultCiphertext, SeededCiphertext};
use hushloop_plan::Plan;
use hushloop_protocol::{
    Checkpoint, CheckpointReader, FileError, FinishedToken, Hex, JobHeader, Kind, Origin, Output, Reader,
    ResponseWriter,
};
use hushloop_runtime::{EncryptedRun, Event as RunEvent, Role, Undeliverable};
use hushloop_tfhe::Evaluators;

use crate::device::Lease;
use crate::{Cancellation, EngineError, Planned, Step, device_status};

/// The state of a job between two passes. Only [`drive`](crate::drive) advances it.
pub struct Conversation<'a> {
    run: EncryptedRun<'a>,
    evaluators: &'a Evaluators,
    job: JobHeader,
    planned: Planned,
    /// It shares its memory with the run's copy, and is kept for starting again.
    prompt: Vec<Vec<SeededCiphertext>>,
    origin: Origin,
    /// Among several ranks, only rank 0 has any.
    tokens: Vec<FinishedToken>,
    probe: Option<ResultCiphertext>,
    cancellation: Cancellation,
    /// Whether a pass was begun and not ended, which leaves the KV cache partly updated.
    is_interrupted: bool,
    _lease: Option<Lease<'a>>,
}

impl<'a> Conversation<'a> {
    /// A job at its beginning. Its checkpoints carry `origin`, and it restores only those that do.
    pub fn new(
        evaluators: &'a Evaluators,
        job: JobHeader,
        planned: Planned,
        prompt: Vec<Vec<SeededCiphertext>>,
        origin: Origin,
        cancellation: &Cancellation,
    ) -> Self {
        Self {
            run: EncryptedRun::part(planned.plan.clone(), evaluators, prompt.clone()),
            evaluators,
            job,
            planned,
            prompt,
            origin,
            tokens: Vec::new(),
            probe: None,
            cancellation: cancellation.clone(),
            is_interrupted: false,
            _lease: None,
        }
    }

    pub(crate) fn holding(self, lease: Lease<'a>) -> Self {
        Self { _lease: Some(lease), ..self }
    }

    /// The header of its request.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// Its passes and bootstraps.
    pub fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    /// The context of its keys and ciphertexts.
    pub fn context(&self) -> &'a Context {
        self.evaluators.context()
    }

    /// Whether every pass has run.
    pub fn is_done(&self) -> bool {
        self.run.is_done()
    }

    /// The passes that have run.
    pub fn passes_done(&self) -> usize {
        self.run.passes_done()
    }

    /// The finished tokens.
    pub fn tokens(&self) -> &[FinishedToken] {
        &self.tokens
    }

    /// What each of them took.
    pub fn steps(&self) -> Vec<Step> {
        let step = |(index, token): (_, &FinishedToken)| {
            Step::measured(self.plan(), index, token.bootstraps, token.lookups, token.seconds)
        };
        self.tokens.iter().enumerate().map(step).collect()
    }

    /// The final hidden state of the latest step, if the plan has probes. No file holds it.
    pub fn probe(&self) -> Option<&ResultCiphertext> {
        self.probe.as_ref()
    }

    /// The memory of the KV cache that this process holds.
    pub fn cache_bytes(&self) -> u64 {
        self.run.cache_bytes()
    }

    /// Runs the next pass, or this rank's part of it. `progress` gets the share of the job that is done.
    pub(crate) fn advance(
        &mut self,
        role: Option<Role>,
        progress: &mut dyn FnMut(f64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.require_whole()?;
        self.cancellation.check()?;
        self.is_interrupted = true;
        let context = self.context();
        let mut on_event = |event: RunEvent<ResultCiphertext>| {
            device_status(context)?;
            match event {
                RunEvent::Progress(share) => {
                    progress(share)?;
                    self.cancellation.check()?;
                }
                RunEvent::Token { one_hot, sketch, health, probe, bootstraps, lookups, seconds } => {
                    let parts = match sketch {
                        Some(sketch) => vec![health.join(context, &sketch)],
                        None => [one_hot, vec![health]].concat(),
                    };
                    self.tokens.push(FinishedToken { parts, bootstraps, lookups, seconds });
                    self.probe = probe;
                }
            }
            Ok::<_, Error>(())
        };
        match role {
            Some(role) => self.run.advance_as(role, &mut on_event)?,
            None => self.run.advance(&mut on_event)?,
        }
        self.is_interrupted = false;
        Ok(())
    }

    fn require_whole(&self) -> Result<(), EngineError> {
        if self.is_interrupted { Err(EngineError::Interrupted) } else { Ok(()) }
    }

    /// Fails unless there is a state to save.
    pub fn require_unfinished(&self) -> Result<(), EngineError> {
        if self.is_done() { Err(EngineError::Finished) } else { self.require_whole() }
    }

    /// What a checkpoint holds. The conversation must be [unfinished](Self::require_unfinished).
    pub fn checkpoint(&self) -> Checkpoint<'_, impl Fn(&mut dyn Write) -> io::Result<()>> {
        Checkpoint {
            context: self.context(),
            job: &self.job,
            origin: self.origin,
            tokens: &self.tokens,
            lookups: self.run.lookups(),
            state: |sink: &mut dyn Write| self.run.save(sink),
        }
    }

    /// Takes the state of a checkpoint, and says whether it was one of this job. If it was not, or if it is
    /// damaged, the conversation is at its beginning.
    pub fn restore<R: Read>(&mut self, checkpoint: Reader<R>) -> Result<bool, FileError> {
        let is_ours = self.restore_part(checkpoint)?;
        let is_sound = is_ours && !self.is_done() && self.run.tokens_done() == self.tokens.len();
        if !is_sound {
            self.restart();
        }
        Ok(is_sound)
    }

    /// The same for a rank other than 0, whose checkpoints hold no tokens.
    pub fn restore_part<R: Read>(&mut self, checkpoint: Reader<R>) -> Result<bool, FileError> {
        self.restart();
        let checkpoint = CheckpointReader::new(checkpoint)?;
        if checkpoint.header().origin != self.origin {
            return Ok(false);
        }
        let lookups = checkpoint.header().lookups(checkpoint.header().tokens_done);
        let tokens = checkpoint.load(self.context(), |state| self.run.restore(state, lookups));
        self.tokens = tokens.inspect_err(|_| self.restart())?;
        Ok(true)
    }

    /// Forgets all that has been computed.
    pub fn restart(&mut self) {
        self.run = EncryptedRun::part(self.planned.plan.clone(), self.evaluators, self.prompt.clone());
        (self.tokens, self.probe, self.is_interrupted) = (Vec::new(), None, false);
    }

    /// Counts so many passes as done, on a rank that keeps nothing between them.
    pub fn skip_to(&mut self, passes: usize) {
        self.run.skip_to(passes);
    }

    /// Sends the latest token to the rank that embeds it. Rank 0 must do so after a [`restore`](Self::restore).
    pub fn give_token(&self, role: Role) -> Result<(), Undeliverable> {
        self.run.give_token(role)
    }

    /// Writes the finished tokens. If the job asks for more, they make the response to a shorter job.
    pub fn write_response(&self, sink: impl Write) -> io::Result<()> {
        let job = JobHeader { new_tokens: self.tokens.len(), ..self.job.clone() };
        let mut writer = ResponseWriter::new(sink, &job)?;
        writer.steps(self.context(), &Vec::from_iter(self.tokens.iter().map(|token| &token.parts[..])))?;
        writer.finish()
    }

    /// The same into a file, which appears whole or not at all.
    pub fn save_response(&self, path: &Path) -> Result<(), FileError> {
        let mut output = Output::create(path, Kind::Response)?;
        self.write_response(&mut output).map_err(|error| output.failed(error))?;
        output.commit()
    }
}

/// The hash by which a checkpoint names its request. It is taken from the parsed request, since its file may have been a pipe.
pub fn request_digest(context: &Context, job: &JobHeader, prompt: &[Vec<SeededCiphertext>]) -> Hex<32> {
    let mut hasher = RequestHasher::new(job);
    prompt.iter().flatten().for_each(|part| hasher.add(context, part));
    hasher.finish()
}

/// A [`request_digest`], ciphertext by ciphertext.
pub struct RequestHasher(blake3::Hasher);

impl RequestHasher {
    /// Starts with the header.
    pub fn new(job: &JobHeader) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("hushloop request 1");
        serde_json::to_writer(&mut hasher, job).expect("a hasher takes every byte");
        Self(hasher)
    }

    /// Takes the request's next ciphertext.
    pub fn add(&mut self, context: &Context, part: &SeededCiphertext) {
        part.write_to(context, &mut self.0).expect("a hasher takes every byte");
    }

    /// The digest.
    pub fn finish(self) -> Hex<32> {
        Hex(self.0.finalize().into())
    }
}
