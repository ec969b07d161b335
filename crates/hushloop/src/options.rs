//! The choices that a caller makes.

use std::env;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use hushloop_client::{ClientError, Passphrase, Sampling, Wording};
use hushloop_engine::RunOptions;
use hushloop_params::Preset;
use hushloop_protocol::Manifest;
use hushloop_text::Variables;

use crate::own_copy::OwnCopy;
use crate::{Cancellation, Device, Error, History, Optimization, Padding, Placement, Schemes, Selection};

/// How [`generate`](crate::generate) computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Under encryption.
    #[default]
    Encrypted,
    /// The same planned circuit on clear values, with modelled noise.
    Simulate,
    /// The exact model, in the clear.
    Plain,
}

/// A preset of encryption parameters. The default has 128-bit security.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params(pub(crate) &'static Preset);

impl Params {
    /// The preset of this name: `secure-128-v2`, the earlier `secure-128-v1`, or `insecure-test`, a small ring that runs
    /// the same code in seconds and protects nothing.
    pub fn named(name: &str) -> Result<Self, Error> {
        Ok(Self(Preset::by_name(name)?))
    }

    /// The name that [`named`](Self::named) takes.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    /// Whether every key has 128-bit classical security.
    pub fn is_secure(self) -> bool {
        self.0.is_secure()
    }
}

impl Default for Params {
    fn default() -> Self {
        Self(Preset::secure_default())
    }
}

/// The turn before a follow-up that is planned.
#[derive(Clone, Debug)]
pub(crate) enum Earlier {
    Tokens(usize),
    Response(PathBuf),
}

/// The options of a job. One value can be passed to every step: each method says which calls read it,
/// and [`generate`](crate::generate) reads them all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    /// Those that the server's side reads.
    pub(crate) run: RunOptions,
    pub(crate) context: Option<usize>,
    pub(crate) tokens: usize,
    pub(crate) padding: Padding,
    pub(crate) system: String,
    public_system: bool,
    pub(crate) chat_template: bool,
    pub(crate) start_token: bool,
    /// Names, and their values as JSON.
    template_vars: Vec<(String, String)>,
    answer_prefix: String,
    score: bool,
    pub(crate) choices: Vec<String>,
    pub(crate) keep: bool,
    pub(crate) after: Option<History>,
    pub(crate) read_cache: Option<PathBuf>,
    pub(crate) save_cache: Option<PathBuf>,
    pub(crate) earlier: Option<Earlier>,
    pub(crate) ignore_eos: bool,
    pub(crate) mode: Mode,
    temperature: f64,
    seed: Option<u64>,
    pub(crate) passphrase: Option<Passphrase>,
    own_copy: Option<OwnCopy>,
    pub(crate) request_id: Option<String>,
    pub(crate) batch: Option<usize>,
    pub(crate) ranks: Option<usize>,
    pub(crate) rank_memory: Option<u64>,
    pub(crate) verify: bool,
    pub(crate) report: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            run: RunOptions::new(variable("HUSHLOOP_CACHE").or_else(|| Some(user_cache()?.join("hushloop")))),
            context: None,
            tokens: 4,
            padding: Padding::default(),
            system: String::new(),
            public_system: false,
            chat_template: true,
            start_token: false,
            template_vars: Vec::new(),
            answer_prefix: String::new(),
            score: false,
            choices: Vec::new(),
            keep: false,
            after: None,
            read_cache: None,
            save_cache: None,
            earlier: None,
            ignore_eos: false,
            mode: Mode::default(),
            temperature: 0.0,
            seed: None,
            passphrase: env::var_os("HUSHLOOP_PASSPHRASE")
                .and_then(|text| Passphrase::new(text.to_string_lossy().into())),
            own_copy: None,
            request_id: None,
            batch: None,
            ranks: None,
            rank_memory: None,
            verify: false,
            report: None,
        }
    }
}

impl Options {
    /// The defaults: four tokens, encrypted at 128 bits.
    pub fn new() -> Self {
        Self::default()
    }

    /// The preset that [`write_manifest`](crate::write_manifest) offers, and the only one that
    /// [`Client::create`](crate::Client::create) and [`run`](crate::run) then accept. Unless one is
    /// named, those two accept any secure preset and no other.
    pub fn params(mut self, params: Params) -> Self {
        self.run.named_preset = Some(params.0);
        self
    }

    /// The most positions that prefix, prompt and new tokens may take together, for
    /// [`write_manifest`](crate::write_manifest). The default is 256, or the model's limit if lower;
    /// for [`generate`](crate::generate) it is the model's limit.
    pub fn context(self, positions: usize) -> Self {
        Self { context: Some(positions), ..self }
    }

    /// How many tokens [`Client::encrypt`](crate::Client::encrypt) asks for.
    pub fn tokens(self, count: usize) -> Self {
        Self { tokens: count, ..self }
    }

    /// The length that [`Client::encrypt`](crate::Client::encrypt) shows the server, and that [`plan`](crate::plan)
    /// counts. The default hides a prompt's own length within a [bucket](Padding::Buckets). [`Mode::Plain`] never pads.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Text that [`Client::encrypt`](crate::Client::encrypt) puts before the prompt, and encrypts like it. Under
    /// a chat template it is the system message. It replaces a [`public_system`](Self::public_system).
    pub fn system(self, text: impl Into<String>) -> Self {
        Self { system: text.into(), public_system: false, ..self }
    }

    /// A [`system`](Self::system) text that **the server reads**, and computes in the clear at almost no cost. Each
    /// new one needs its own calibration.
    pub fn public_system(self, text: impl Into<String>) -> Self {
        Self { system: text.into(), public_system: true, ..self }
    }

    /// Whether [`Client::encrypt`](crate::Client::encrypt) opens a prompt that has no chat template with the model's
    /// start token even if its tokenizer adds none, and whether [`write_manifest`](crate::write_manifest) has every
    /// client do so. The default is false, as in transformers. [`evaluate`](crate::evaluate) always does.
    pub fn start_token(self, always: bool) -> Self {
        Self { start_token: always, ..self }
    }

    /// Sets a variable of the chat template for [`Client::encrypt`](crate::Client::encrypt), as in
    /// `template_var("enable_thinking", "false")`. What the template makes of it before the first private message
    /// is **not encrypted**.
    pub fn template_var(mut self, name: impl Into<String>, json: impl Into<String>) -> Self {
        self.template_vars.push((name.into(), json.into()));
        self
    }

    /// Whether [`Client::encrypt`](crate::Client::encrypt) applies the model's chat template, and whether
    /// [`write_manifest`](crate::write_manifest) offers it. The default is true. The template's text before the
    /// first private message is **not encrypted**.
    pub fn chat_template(self, apply: bool) -> Self {
        Self { chat_template: apply, ..self }
    }

    /// Encrypted text with which [`Client::encrypt`](crate::Client::encrypt) starts the answer. The answer's text leaves it out.
    pub fn answer_prefix(self, text: impl Into<String>) -> Self {
        Self { answer_prefix: text.into(), ..self }
    }

    /// Whether [`Client::encrypt`](crate::Client::encrypt) asks for the next token's logits in place of any tokens. For a
    /// classifier it always asks for those of the labels.
    pub fn score(self, score: bool) -> Self {
        Self { score, ..self }
    }

    /// The answers whose probabilities [`Client::decrypt`](crate::Client::decrypt) reads from those logits. They must begin
    /// with different tokens, and the server never learns them. They imply [`score`](Self::score).
    pub fn choices(self, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { choices: choices.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether [`Client::encrypt`](crate::Client::encrypt) asks a server to keep the job's KV cache for follow-ups. The model is
    /// then calibrated for the manifest's whole context, which [`plan`](crate::plan) counts.
    pub fn keep(self, keep: bool) -> Self {
        Self { keep, ..self }
    }

    /// Has [`Client::encrypt`](crate::Client::encrypt) make a follow-up, which goes on from the conversation's kept cache.
    pub fn after(self, history: History) -> Self {
        Self { after: Some(history), ..self }
    }

    /// The kept cache from which [`run`](crate::run) answers a follow-up. It is only read, so any number can branch from it.
    pub fn read_cache(self, file: impl Into<PathBuf>) -> Self {
        Self { read_cache: Some(file.into()), ..self }
    }

    /// Where [`run`](crate::run) keeps the job's encrypted KV cache.
    pub fn save_cache(self, file: impl Into<PathBuf>) -> Self {
        Self { save_cache: Some(file.into()), ..self }
    }

    /// Has [`plan`](crate::plan) cost a follow-up to a first turn of so many prompt tokens, with the same other options.
    pub fn plan_after_tokens(self, prompt_tokens: NonZeroUsize) -> Self {
        Self { earlier: Some(Earlier::Tokens(prompt_tokens.get())), ..self }
    }

    /// Has [`plan`](crate::plan) cost a follow-up to the file `response`, of which it reads only the public header.
    pub fn plan_after(self, response: impl Into<PathBuf>) -> Self {
        Self { earlier: Some(Earlier::Response(response.into())), ..self }
    }

    /// The temperature, up to 2, at which [`Client::encrypt`](crate::Client::encrypt) asks for tokens to be drawn.
    /// The server learns it. The default, 0, always takes the best token.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Makes the draws at a [`temperature`](Self::temperature) repeatable, and the same in every [`Mode`]. It
    /// never touches keys or encryption.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The passphrase with which [`Client::create`](crate::Client::create) protects the secret key, and
    /// [`Client::open_with`](crate::Client::open_with) opens it. The default is `HUSHLOOP_PASSPHRASE`. An empty one is none.
    pub fn passphrase(self, passphrase: impl Into<String>) -> Self {
        Self { passphrase: Passphrase::new(passphrase.into()), ..self }
    }

    /// Has [`Client::create`](crate::Client::create) refuse a manifest whose tokenizer or chat template is not that of
    /// this folder or Hugging Face id, at `revision` if one is given. The weights are neither read nor downloaded.
    pub fn expect_model(self, folder_or_id: impl Into<String>, revision: Option<&str>) -> Self {
        Self {
            own_copy: Some(OwnCopy { model: folder_or_id.into(), revision: revision.map(String::from) }),
            ..self
        }
    }

    /// Has [`Client::decrypt`](crate::Client::decrypt) refuse the response to any request but the one with this id, which
    /// [`Event::RequestId`](crate::Event::RequestId) and [`inspect`](crate::inspect) give.
    pub fn answering(self, request_id: impl Into<String>) -> Self {
        Self { request_id: Some(request_id.into()), ..self }
    }

    /// Whether [`Client::decrypt`](crate::Client::decrypt) keeps the end token and what follows it.
    pub fn ignore_eos(self, ignore: bool) -> Self {
        Self { ignore_eos: ignore, ..self }
    }

    /// How [`generate`](crate::generate) computes.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// How [`run`](crate::run) chooses each token, and what [`plan`](crate::plan) counts. Keys and requests
    /// serve either way.
    pub fn selection(mut self, selection: Selection) -> Self {
        self.run.selection = selection;
        self
    }

    /// Where [`run`](crate::run) keeps calibrations. The default is `HUSHLOOP_CACHE`, or else `hushloop`
    /// in `XDG_CACHE_HOME` or `~/.cache`.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.run.cache = Some(folder.into());
        self
    }

    /// Where [`run`](crate::run) computes, and what [`plan`](crate::plan) plans for. Keys and requests serve
    /// every device, and each gives the same response. Only [`Mode::Encrypted`] uses one.
    pub fn device(mut self, device: Device) -> Self {
        self.run.device = device;
        self
    }

    /// The switch by which another thread can stop [`generate`](crate::generate), [`run`](crate::run), or the
    /// conversations of an [`Engine`](crate::Engine). A stopped `run` keeps its checkpoint.
    pub fn cancellation(mut self, switch: &Cancellation) -> Self {
        self.run.cancellation = switch.clone();
        self
    }

    /// Switches an optimization off, for [`run`](crate::run) and [`plan`](crate::plan).
    pub fn without(mut self, optimization: Optimization) -> Self {
        *self.run.settings.switch(optimization) = false;
        self
    }

    /// The most operands that [`Optimization::Packing`] refreshes together. The default is as many as fit.
    pub fn group_width(mut self, operands: NonZeroUsize) -> Self {
        self.run.settings.group_width = Some(operands.get());
        self
    }

    /// How [`run`](crate::run) and [`plan`](crate::plan) place bootstraps.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.run.settings.placement = placement;
        self
    }

    /// The schemes that [`run`](crate::run) and [`plan`](crate::plan) use. With any but [`Schemes::Ckks`],
    /// [`write_manifest`](crate::write_manifest) asks for the keys for tables.
    pub fn schemes(mut self, schemes: Schemes) -> Self {
        (self.run.settings.schemes, self.run.has_schemes) = (schemes, true);
        self
    }

    /// Has a simulation read one table of constants for each segmented one, as a comparison.
    #[doc(hidden)]
    pub fn single_tables(mut self) -> Self {
        self.run.settings.single_tables = true;
        self
    }

    /// Has [`plan`](crate::plan) cost a batch of this many prompts of the given length.
    pub fn batch(self, prompts: NonZeroUsize) -> Self {
        Self { batch: Some(prompts.get()), ..self }
    }

    /// Has [`plan`](crate::plan) also cost the job on this many ranks of `hushloop run --split`, up to 1,024.
    pub fn ranks(self, count: NonZeroUsize) -> Self {
        Self { ranks: Some(count.get().min(1024)), ..self }
    }

    /// The memory of each of those [ranks](Self::ranks). The default is what this machine has free.
    pub fn rank_memory(self, bytes: u64) -> Self {
        Self { rank_memory: Some(bytes), ..self }
    }

    /// Whether [`generate`](crate::generate) compares each step with the plain model, unless that is what it runs.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Has [`plan`](crate::plan) also write an HTML page with plots.
    pub fn report(self, file: impl Into<PathBuf>) -> Self {
        Self { report: Some(file.into()), ..self }
    }

    /// It reads the clock, so the prompts of one request must share it.
    pub(crate) fn wording(&self) -> Result<Wording<'_>, ClientError> {
        let mut variables = Variables::default();
        self.template_vars.iter().try_for_each(|(name, json)| variables.set(name, json))?;
        Ok(Wording {
            untemplated: !self.chat_template,
            start_token: self.start_token,
            system: &self.system,
            public_system: self.public_system,
            variables,
            answer_prefix: &self.answer_prefix,
            after: self.after.as_ref(),
        })
    }

    /// The same for one turn of several, which follows `after` unless it is the first.
    pub(crate) fn for_turn(&self, after: Option<History>, is_last: bool) -> Self {
        let system = if after.is_some() { String::new() } else { self.system.clone() };
        let own = Self { system, after, ..self.clone() };
        if is_last {
            own
        } else {
            Self { answer_prefix: String::new(), score: false, choices: Vec::new(), ..own }
        }
    }

    /// The same for a text that is to be continued as it stands.
    #[cfg(feature = "proxy")]
    pub(crate) fn without_template(self) -> Self {
        Self { chat_template: false, template_vars: Vec::new(), ..self }
    }

    /// The logits that a request asks for if it is a scoring job, and its number of steps.
    pub(crate) fn asked(&self, vocabulary: usize, labels: Option<usize>) -> (Option<usize>, usize) {
        let logits = labels.or((self.score || !self.choices.is_empty()).then_some(vocabulary));
        (logits, logits.map_or(self.tokens, |_| 1))
    }

    pub(crate) fn sampling(&self) -> Result<Sampling, ClientError> {
        Sampling::new(self.temperature, self.seed)
    }

    /// [Accepts](Self::accept_manifest) an offer, at the named preset if that is an earlier one which the offer takes.
    pub(crate) fn accept_offer(&self, mut offered: Manifest, file: &Path) -> Result<Manifest, Error> {
        self.run.named_preset.into_iter().for_each(|named| offered.header.public.settle_on(named));
        self.accept_manifest(&offered, file).map(|()| offered)
    }

    /// Checks the preset of the manifest in `file`, and compares it with any model that is expected.
    pub(crate) fn accept_manifest(&self, manifest: &Manifest, file: &Path) -> Result<(), Error> {
        self.run.accept(manifest.header.public.preset, file.display())?;
        self.confirm_manifest(manifest, file)
    }

    /// The same for the manifest of keys that exist, whose preset need not be named again.
    pub(crate) fn confirm_manifest(&self, manifest: &Manifest, file: &Path) -> Result<(), Error> {
        self.confirm_preset(manifest.header.public.preset, file.display())?;
        self.own_copy.iter().try_for_each(|own| own.check(manifest, self.chat_template))
    }

    /// Fails if another preset than that of `keys` is named.
    pub(crate) fn confirm_preset(&self, preset: &'static Preset, keys: impl Display) -> Result<(), Error> {
        Ok(self.run.named_preset.map_or(Ok(()), |_| self.run.accept(preset, keys))?)
    }
}
