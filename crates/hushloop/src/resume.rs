//! Running a plan so that a crash costs at most one pass.

use std::fs;
use std::path::{Path, PathBuf};

use hushloop_ckks::{Context, SeededCiphertext};
use hushloop_plan::Plan;
use hushloop_protocol::{
    CheckpointReader, FileError, FinishedToken, Hex, JobHeader, Kind, Origin, Output, Reader, ResponseReader,
    ResponseWriter, save_checkpoint,
};
use hushloop_runtime::{EncryptedRun, Event as RunEvent};
use hushloop_tfhe::Evaluators;

use crate::{Error, Event, Stage, Step, device};

/// The files of one job.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub keys: &'a Path,
    pub request: &'a Path,
    pub checkpoint: &'a Path,
    pub response: &'a Path,
}

/// Where a job in a queue differs from one that runs alone. An error from any method ends the run.
pub(crate) trait Overseer {
    /// Whether the finished tokens are written as a response after each step.
    const SHOWS_TOKENS: bool = false;

    /// Called before each pass, with its number from 1.
    fn begins(&self, _pass: usize, _passes: usize) {}

    /// Called after each operation, with the share of the job that is done.
    fn proceeds(&self, _share: f64) -> Result<(), Error> {
        Ok(())
    }

    /// Called once the work so far is on the disk.
    fn saved(&self, _tokens_done: usize) -> Result<(), Error> {
        Ok(())
    }

    /// Called when a file cannot be written. The write is tried again unless this fails.
    fn unwritable(&self, error: FileError) -> Result<(), Error> {
        Err(error.into())
    }
}

/// Nobody watches.
pub(crate) struct Alone;

impl Overseer for Alone {}

/// A planned job with its keys.
pub(crate) struct Resumable<'a, 'f> {
    pub plan: &'a Plan<'a>,
    pub evaluators: &'a Evaluators,
    pub job: &'a JobHeader,
    pub checkpoint: &'f Path,
    pub response: &'f Path,
}

impl<'a> Resumable<'a, '_> {
    /// Goes on from the checkpoint if there is one for this job, writes the response, and leaves the
    /// checkpoint for the caller to remove.
    pub fn compute<O: Overseer>(
        &self,
        prompt: Vec<Vec<SeededCiphertext>>,
        overseer: &O,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Vec<Step>, Error> {
        let Self { plan, evaluators, job, checkpoint, response } = *self;
        let context = evaluators.context();
        let origin = Origin { request: request_digest(context, job, &prompt), plan: Hex(plan.digest()) };
        let (mut run, mut tokens) = self.take_up(origin, prompt, on_event);
        let persist = |write: &dyn Fn() -> Result<(), FileError>| {
            while let Err(error) = write() {
                // Waiting for space would not help if it was the device that failed.
                device::status(context)?;
                overseer.unwritable(error)?;
            }
            Ok::<_, Error>(())
        };

        // A run that had to start again must not take back tokens that it has shown.
        let mut shown = if O::SHOWS_TOKENS { tokens_in(response) } else { 0 };
        while !run.is_done() {
            if O::SHOWS_TOKENS && tokens.len() > shown {
                persist(&|| self.write_response(&tokens))?;
                shown = tokens.len();
                overseer.saved(shown)?;
            }
            overseer.begins(run.passes_done() + 1, plan.passes().len());
            let share = plan.share_before(run.passes_done());
            on_event(Event::Progress { stage: Stage::Generation, share });
            run.advance(&mut |event| match event {
                RunEvent::Progress(share) => {
                    on_event(Event::Progress { stage: Stage::Generation, share });
                    device::status(context)?;
                    overseer.proceeds(share)
                }
                RunEvent::Token { one_hot, health, bootstraps, lookups, seconds, .. } => {
                    tokens.push(FinishedToken {
                        parts: [one_hot, vec![health]].concat(),
                        bootstraps,
                        lookups,
                        seconds,
                    });
                    Ok(())
                }
            })?;
            if !run.is_done() {
                persist(&|| {
                    save_checkpoint(checkpoint, context, job, origin, &tokens, run.lookups(), |sink| {
                        run.save(sink)
                    })
                })?;
                overseer.saved(shown)?;
            }
        }
        persist(&|| self.write_response(&tokens))?;
        Ok(Step::of_tokens(plan, &tokens))
    }

    /// The run as the checkpoint left it. A checkpoint can be recomputed, so a useless one is no error.
    pub fn take_up(
        &self,
        origin: Origin,
        prompt: Vec<Vec<SeededCiphertext>>,
        on_event: &mut dyn FnMut(Event),
    ) -> (EncryptedRun<'a>, Vec<FinishedToken>) {
        let path = self.checkpoint;
        if path.exists() {
            // Clones share their memory.
            let mut run = EncryptedRun::part(self.plan, self.evaluators, prompt.clone());
            let name = path.display();
            match restore(path, origin, self.evaluators.context(), &mut run) {
                Ok(Some(tokens)) if !run.is_done() && run.tokens_done() == tokens.len() => {
                    let (done, all) = (tokens.len(), self.job.new_tokens);
                    on_event(Event::Notice(&format!(
                        "Resuming from {name}, with {done} of {all} tokens done"
                    )));
                    return (run, tokens);
                }
                Ok(_) => on_event(Event::Notice(&format!(
                    "Starting from the beginning, since {name} is for another request or another plan"
                ))),
                Err(error) => on_event(Event::Notice(&format!("Starting from the beginning, since {error}"))),
            }
        }
        (EncryptedRun::part(self.plan, self.evaluators, prompt), Vec::new())
    }

    /// Fewer tokens than the job asks for make the response to a shorter job.
    pub fn write_response(&self, tokens: &[FinishedToken]) -> Result<(), FileError> {
        let mut output = Output::create(self.response, Kind::Response)?;
        let job = JobHeader { new_tokens: tokens.len(), ..self.job.clone() };
        let written = ResponseWriter::new(&mut output, &job).and_then(|mut writer| {
            tokens.iter().try_for_each(|token| writer.token(self.evaluators.context(), &token.parts))?;
            writer.finish()
        });
        written.map_err(|error| output.failed(error))?;
        output.commit()
    }
}

/// Where a job that runs alone keeps its checkpoint.
pub(crate) fn checkpoint_of(response: &Path) -> PathBuf {
    let mut path = response.as_os_str().to_owned();
    path.push(".checkpoint");
    path.into()
}

/// Brings `run` to the state of a checkpoint and gives its tokens, unless it has another origin.
pub(crate) fn restore(
    path: &Path,
    origin: Origin,
    context: &Context,
    run: &mut EncryptedRun,
) -> Result<Option<Vec<FinishedToken>>, FileError> {
    let checkpoint = CheckpointReader::new(Reader::open(path)?)?;
    if checkpoint.header().origin != origin {
        return Ok(None);
    }
    let lookups = checkpoint.header().lookups(checkpoint.header().tokens_done);
    checkpoint.load(context, |state| run.restore(state, lookups)).map(Some)
}

/// The tokens of the response that is on the disk, if there is one.
fn tokens_in(response: &Path) -> usize {
    Reader::open(response).and_then(ResponseReader::new).map_or(0, |response| response.job().new_tokens)
}

/// Removes the checkpoint of a job whose response is on the disk. One that stays does no harm.
pub(crate) fn forget(checkpoint: &Path) {
    let _ = fs::remove_file(checkpoint);
}

/// Taken from the parsed request, since its file may have been a pipe.
pub(crate) fn request_digest(context: &Context, job: &JobHeader, prompt: &[Vec<SeededCiphertext>]) -> Hex<32> {
    let mut hasher = RequestHasher::new(job);
    prompt.iter().for_each(|token| hasher.add(context, token));
    hasher.finish()
}

/// A [`request_digest`], token by token.
pub(crate) struct RequestHasher(blake3::Hasher);

impl RequestHasher {
    pub fn new(job: &JobHeader) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("hushloop request 1");
        serde_json::to_writer(&mut hasher, job).expect("a hasher takes every byte");
        Self(hasher)
    }

    pub fn add(&mut self, context: &Context, token: &[SeededCiphertext]) {
        token
            .iter()
            .try_for_each(|part| part.write_to(context, &mut self.0))
            .expect("a hasher takes every byte");
    }

    pub fn finish(self) -> Hex<32> {
        Hex(self.0.finalize().into())
    }
}
