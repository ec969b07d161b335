//! The server's steps. Nothing here sees a secret.

use std::fmt;
use std::io::{Read, Write};
use std::path::{self, Path};
use std::sync::Arc;

use hushloop_engine::{
    EngineError, Files, RunOptions, Unmonitored, Until, answer, checkpoint_of, drive, forget,
};
use hushloop_protocol::{EvaluationKeysReader, Fault, Reader, RequestReader};

use crate::error::Refusal;
use crate::{Error, Event, Model, Options, Step};

/// Answers the file `request` under encryption, into the file `response`. It needs no secret and no client.
///
/// After each token, and each part of a long prompt, it saves its state as `response` with `.checkpoint`
/// appended. The same call, made again, goes on from there.
///
/// [`Options::save_cache`] keeps its KV cache, and [`Options::read_cache`] gives a follow-up the one that it needs.
///
/// Returns one step for each token. It loads the keys for this one request; an [`Engine`] keeps them for many.
pub fn run(
    model: &Model,
    eval_keys: impl AsRef<Path>,
    request: impl AsRef<Path>,
    response: impl AsRef<Path>,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let [keys, request, response] = [eval_keys.as_ref(), request.as_ref(), response.as_ref()];
    let (from_cache, save_cache) = (options.read_cache.as_deref(), options.save_cache.as_deref());
    let files =
        Files { keys, request, checkpoint: &checkpoint_of(response), response, from_cache, save_cache };
    let place = |path: &Path| {
        Some((path::absolute(path).ok()?.parent()?.canonicalize().ok()?, path.file_name()?.to_owned()))
    };
    let is_taken = |cache: &&Path| {
        place(cache).is_some() && [response, files.checkpoint].map(place).contains(&place(cache))
    };
    if let Some(cache) = save_cache.filter(is_taken) {
        return Err(Refusal::SharedOutput(cache.display().to_string()).into());
    }
    let steps = answer(&model.0, files, &options.run, &Unmonitored, &mut on_event)?;
    forget(files.checkpoint);
    Ok(steps)
}

/// The model and the options as the internal crates take them. The command line gives these to the ranks of MPI.
pub fn engine_parts(model: Model, options: Options) -> (Arc<hushloop_model::Model>, RunOptions) {
    (model.0, options.run)
}

/// A model with one client's evaluation keys in memory. It answers any number of that client's requests.
///
/// Each pass uses all cores, so an engine and its conversations serve one thread at a time. The engine can be moved to
/// another thread.
///
/// ```no_run
/// use std::fs::File;
///
/// use hushloop::{Engine, Model, Options};
///
/// let engine = Engine::open(&Model::bundled()?, "keys/eval.keys", &Options::new(), |_| {})?;
/// for name in ["first", "second"] {
///     let response = File::create(format!("{name}.response"))?;
///     engine.run(File::open(format!("{name}.request"))?, response, |_| {})?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine(hushloop_engine::Engine);

impl Engine {
    /// Loads the file `eval_keys`. It reads those `options` that [`run`] reads, and keeps them for every request.
    pub fn open(
        model: &Model,
        eval_keys: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Self, Error> {
        let (path, options) = (eval_keys.as_ref(), &options.run);
        let keys = EvaluationKeysReader::new(Reader::open(path)?)?;
        hushloop_engine::Engine::load(&model.0, keys, path.display(), options, &mut on_event).map(Self)
    }

    /// The same from any reader.
    pub fn load(
        model: &Model,
        eval_keys: impl Read,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Self, Error> {
        const NAME: &str = "the stream of evaluation keys";
        let keys = EvaluationKeysReader::new(Reader::new(eval_keys, NAME)?)?;
        hushloop_engine::Engine::load(&model.0, keys, NAME, &options.run, &mut on_event).map(Self)
    }

    /// Answers a request, and returns one step for each token. The response is written at the end, and no checkpoint
    /// before it.
    pub fn run(
        &self,
        request: impl Read,
        response: impl Write,
        mut on_event: impl FnMut(Event),
    ) -> Result<Vec<Step>, Error> {
        let mut conversation = self.start(request, &mut on_event)?;
        drive(&mut [(&mut conversation.0, &mut Until(usize::MAX))], &mut on_event)?;
        conversation.write_response(response).map(|()| conversation.steps())
    }

    /// Reads a request, calibrates the model unless its ranges are cached, and plans the job. No token is computed yet.
    pub fn start(&self, request: impl Read, on_event: impl FnMut(Event)) -> Result<Conversation<'_>, Error> {
        self.begin(request, None, None, on_event)
    }

    /// The same for a follow-up, on the `cache` that [`Conversation::write_cache`] or [`run`] wrote for the turn before.
    pub fn follow_up(
        &self,
        request: impl Read,
        mut cache: impl Read,
        on_event: impl FnMut(Event),
    ) -> Result<Conversation<'_>, Error> {
        self.begin(request, Some(&mut cache), None, on_event)
    }

    /// [`Self::start`] from the state that [`Conversation::save`] or [`run`] wrote for that request.
    pub fn resume(
        &self,
        request: impl Read,
        mut checkpoint: impl Read,
        on_event: impl FnMut(Event),
    ) -> Result<Conversation<'_>, Error> {
        self.begin(request, None, Some(&mut checkpoint), on_event)
    }

    /// [`Self::follow_up`] from such a state.
    pub fn resume_follow_up(
        &self,
        request: impl Read,
        mut cache: impl Read,
        mut checkpoint: impl Read,
        on_event: impl FnMut(Event),
    ) -> Result<Conversation<'_>, Error> {
        self.begin(request, Some(&mut cache), Some(&mut checkpoint), on_event)
    }

    fn begin(
        &self,
        request: impl Read,
        cache: Option<&mut dyn Read>,
        checkpoint: Option<&mut dyn Read>,
        mut on_event: impl FnMut(Event),
    ) -> Result<Conversation<'_>, Error> {
        let checkpoint = checkpoint.map(|file| Reader::new(file, "the checkpoint")).transpose()?;
        let request = RequestReader::new(Reader::new(request, "the request")?)?;
        let cache = cache.map(|file| Reader::new(file, "the kept cache")).transpose()?;
        self.0.start(request, cache, checkpoint, &mut on_event).map(Conversation)
    }
}

/// One request under way: its calibration, its encrypted KV cache, and the tokens that it has so far.
///
/// If a call is [cancelled](Options::cancellation) or fails in the middle of a pass, the KV cache is spoiled. The
/// finished tokens can still be written, and [`Engine::resume`] goes on from the latest [`save`](Self::save).
pub struct Conversation<'a>(hushloop_engine::Conversation<'a>);

impl Conversation<'_> {
    /// Runs the prompt through the model, unless that is done. This fills the KV cache and yields the first token.
    ///
    /// In a batch that runs in parts, every part but the last runs to its end first.
    pub fn prefill(&mut self, mut on_event: impl FnMut(Event)) -> Result<Step, Error> {
        drive(&mut [(&mut self.0, &mut Until(1))], &mut on_event)?;
        Ok(self.steps()[0])
    }

    /// Yields the next token, or nothing if the request has all that it asked for. If no token has been computed yet,
    /// this is the [prefill](Self::prefill).
    pub fn decode(&mut self, mut on_event: impl FnMut(Event)) -> Result<Option<Step>, Error> {
        let done = self.0.tokens_done();
        drive(&mut [(&mut self.0, &mut Until(done + 1))], &mut on_event)?;
        Ok(self.steps().get(done).copied())
    }

    /// Whether the request has all the tokens that it asked for.
    pub fn is_done(&self) -> bool {
        self.0.is_done()
    }

    /// One step for each finished token.
    pub fn steps(&self) -> Vec<Step> {
        self.0.steps()
    }

    /// Writes a checkpoint, which holds the encrypted KV cache and the finished tokens. It fails once the conversation
    /// [is done](Self::is_done).
    pub fn save(&self, checkpoint: impl Write) -> Result<(), Error> {
        self.0.require_unfinished()?;
        Ok(self.0.checkpoint().write(checkpoint).map_err(|error| Fault::Write(error).of("the checkpoint"))?)
    }

    /// Writes the finished tokens as a response that the client can decrypt. There must be at least one.
    pub fn write_response(&self, response: impl Write) -> Result<(), Error> {
        if self.0.tokens_done() == 0 {
            return Err(EngineError::NoToken.into());
        }
        Ok(self.0.write_response(response).map_err(|error| Fault::Write(error).of("the response"))?)
    }

    /// Writes the encrypted KV cache of a conversation that [is done](Self::is_done), for [`Engine::follow_up`]. Unless its
    /// first request was made with [`Options::keep`], it is calibrated for little more than that first turn.
    pub fn write_cache(&self, cache: impl Write) -> Result<(), Error> {
        self.0.require_keepable()?;
        Ok(self.0.write_cache(cache).map_err(|error| Fault::Write(error).of("the kept cache"))?)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Engine").field("key_id", &self.0.stamp().key_id.to_string()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Conversation<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Conversation").field("tokens_done", &self.0.tokens_done()).finish_non_exhaustive()
    }
}
