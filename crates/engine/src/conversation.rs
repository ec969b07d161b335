//! One request under way: its calibration, its encrypted KV cache and its finished tokens.

use std::io::{self, Read, Write};
use std::path::Path;

use hushloop_base::Error;
use hushloop_ckks::{Context, ResultCiphertext, SeededCiphertext};
use hushloop_nn::Transformer;
use hushloop_plan::Plan;
use hushloop_protocol::{
    Checkpoint, CheckpointReader, FileError, FinishedToken, Hex, JobHeader, Kind, Origin, Output, PromptForm,
    Reader, ResponseWriter, write_cache,
};
use hushloop_runtime::{EncryptedRun, Event as RunEvent, KeptCache, Role, Undeliverable};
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
    /// So does the cache that a follow-up begins with.
    earlier: KeptCache,
    origin: Origin,
    /// Those of each part in turn. Among several ranks, only rank 0 has any.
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
        let prompt = job.by_part(prompt, planned.plan.lanes());
        Self {
            run: EncryptedRun::part(planned.plan.clone(), evaluators, prompt.clone()),
            evaluators,
            job: response_header(&job, &planned.plan),
            planned,
            prompt,
            earlier: KeptCache::default(),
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

    /// The same as a follow-up, on a cache that fits its plan.
    pub fn following(mut self, earlier: KeptCache) -> Self {
        self.run.follow(&earlier);
        Self { earlier, ..self }
    }

    /// The header of its response.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// Its passes and bootstraps.
    pub fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    /// Its circuit.
    pub fn transformer(&self) -> &Transformer {
        &self.planned.transformer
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

    /// The finished tokens of each part in turn.
    pub fn tokens(&self) -> &[FinishedToken] {
        &self.tokens
    }

    /// The tokens that every prompt has. In a batch, those are the finished tokens of its last part.
    pub fn tokens_done(&self) -> usize {
        self.tokens.len().saturating_sub((self.plan().parts() - 1) * self.job.new_tokens)
    }

    /// What each of them took, over all parts.
    pub fn steps(&self) -> Vec<Step> {
        let step = |index: usize| {
            let tokens = || self.tokens[index..].iter().step_by(self.job.new_tokens);
            let (bootstraps, lookups) = (tokens().map(|own| own.bootstraps), tokens().map(|own| own.lookups));
            Step::measured(
                self.plan(),
                index,
                bootstraps.sum(),
                lookups.sum(),
                tokens().map(|own| own.seconds).sum(),
            )
        };
        (0..self.tokens_done()).map(step).collect()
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
        self.run.follow(&self.earlier);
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
        let job = JobHeader { new_tokens: self.tokens_done(), ..self.job.clone() };
        let mut writer = ResponseWriter::new(sink, &job)?;
        for part in self.tokens.chunks(self.job.new_tokens) {
            writer.steps(
                self.context(),
                &Vec::from_iter(part[..job.new_tokens].iter().map(|token| &token.parts[..])),
            )?;
        }
        writer.finish()
    }

    /// The same into a file, which appears whole or not at all.
    pub fn save_response(&self, path: &Path) -> Result<(), FileError> {
        let mut output = Output::create(path, Kind::Response)?;
        self.write_response(&mut output).map_err(|error| output.failed(error))?;
        output.commit()
    }

    /// Fails unless there is a KV cache that a follow-up could go on from.
    pub fn require_keepable(&self) -> Result<(), EngineError> {
        match self.job.memo {
            None => Err(EngineError::NotATurn),
            Some(_) if !self.plan().settings().cache => Err(EngineError::NoKvCache),
            Some(_) if !self.is_done() => Err(EngineError::Unfinished),
            Some(_) => self.require_whole(),
        }
    }

    /// Writes the KV cache with its calibration. The conversation must be [keepable](Self::require_keepable).
    pub fn write_cache(&self, sink: impl Write) -> io::Result<()> {
        let (cache, ranges) = (self.run.kept_cache(), self.planned.transformer.calibration().pinned());
        write_cache(sink, &self.job, &ranges, |section| cache.write(self.context(), section))
    }
}

/// The header of the response to the request `job`, which for a batch states the lanes of its `plan`.
pub fn response_header(job: &JobHeader, plan: &Plan) -> JobHeader {
    let has_parts = job.form == PromptForm::Ids && !job.batch.is_empty();
    JobHeader { lanes: has_parts.then(|| plan.lanes()), ..job.clone() }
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
