//! The options that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use hushloop::{Device, Event, Model, Optimization, Options, Padding, Placement, Schemes, Selection};

use crate::cli::wording::{System, Template, Variables};

/// Far more than any machine has cores, and few enough to start.
const MAX_THREADS: u64 = 1024;

/// The heading of the options that change how a job is computed, and not its answer.
pub const RESEARCH: &str = "Research options";

/// Parses one of a few names, each with its value and its help.
fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&'static str, T, &'static str)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _, help)| PossibleValue::new(name).help(help)))
        .map(|name| choices.iter().find(|choice| choice.0 == name).expect("only these names pass").1)
}

#[derive(Args)]
pub struct Selecting {
    /// How the encrypted argmax chooses the next token
    #[arg(long, default_value = "square", help_heading = RESEARCH, value_parser = one_of(&[
        ("cutmax", Selection::CutMax, "Standardise, shift and cube the logits"),
        ("square", Selection::Square, "Square and normalise a softmax, which takes fewer bootstraps"),
    ]))]
    pub selection: Selection,
}

#[derive(Args)]
pub struct SchemeChoice {
    /// Who evaluates 1/x and 1/sqrt(x) [default: ckks, or auto if the model needs lookup tables or the keys have them]
    #[arg(long, help_heading = RESEARCH, value_parser = one_of(&[
        ("auto", Schemes::Auto, "Whichever is quicker, place by place"),
        ("ckks", Schemes::Ckks, "Polynomials and iterations, which need no keys for lookup tables"),
        ("tfhe", Schemes::Tfhe, "Lookup tables"),
    ]))]
    schemes: Option<Schemes>,
}

impl SchemeChoice {
    pub fn applied_to(&self, options: Options) -> Options {
        self.schemes.into_iter().fold(options, Options::schemes)
    }
}

#[derive(Args)]
pub struct Optimizations {
    /// How bootstraps are placed
    #[arg(long, default_value = "search", help_heading = RESEARCH, value_parser = one_of(&[
        ("rule", Placement::Rule, "Wherever the next stage could not run without one"),
        ("search", Placement::Search, "By a shortest path, which is never slower"),
    ]))]
    pub placement: Placement,
    #[command(flatten)]
    pub schemes: SchemeChoice,
    #[command(flatten)]
    pub selecting: Selecting,
    /// Optimizations to switch off, with commas between them
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = optimization(), help_heading = RESEARCH)]
    pub without: Vec<Optimization>,
    /// The most operands that packing refreshes together [default: as many as fit]
    #[arg(long, value_name = "N", help_heading = RESEARCH)]
    pub group_width: Option<NonZeroUsize>,
}

fn optimization() -> impl TypedValueParser<Value = Optimization> {
    let all = || Optimization::ALL.iter().copied();
    PossibleValuesParser::new(all().map(Optimization::name))
        .map(move |name| all().find(|known| known.name() == name).expect("only these names pass"))
}

#[derive(Args)]
pub struct ModelChoice {
    /// A Hugging Face id, a folder or random:SHAPE [default: the bundled model]
    #[arg(short, long)]
    pub model: Option<String>,
    #[command(flatten)]
    pub revision: Revision,
}

impl ModelChoice {
    pub fn load(&self, on_event: impl FnMut(Event)) -> Result<Model, hushloop::Error> {
        match (&self.model, &self.revision.name) {
            (Some(id), Some(revision)) => Model::load_revision(id, revision, on_event),
            (Some(name), None) => Model::load(name, on_event),
            (None, _) => Model::bundled(),
        }
    }
}

#[derive(Args)]
pub struct Revision {
    /// The branch, tag or commit of a Hugging Face id [default: main]
    #[arg(id = "revision", long = "revision", value_name = "REV", requires = "model")]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct Request {
    /// The private text, taken verbatim [default: standard input]
    pub prompt: Option<String>,
    /// Read the private text from a file
    #[arg(short, long, conflicts_with = "prompt")]
    pub file: Option<PathBuf>,
    /// Read a whole chat from a file: a JSON list of objects with role and content. All of it is encrypted
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "file"])]
    pub messages: Option<PathBuf>,
    /// Answer several prompts in one request: JSON Lines or a JSON array, of strings or of objects with prompt or messages and any id, or a .txt file with a prompt a line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "file", "messages"])]
    pub prompts: Option<PathBuf>,
    /// Encrypted text with which the answer starts. It is not printed
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub answer_prefix: Option<String>,
    /// Tokens to generate [default: 4]
    #[arg(short = 'n', long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub tokens: Option<usize>,
    #[command(flatten)]
    pub padding: PaddingChoice,
    #[command(flatten)]
    pub system: System,
    #[command(flatten)]
    pub template: Template,
    #[command(flatten)]
    pub variables: Variables,
    #[command(flatten)]
    pub sampling: Sampling,
}

#[derive(Args)]
pub struct Scoring {
    /// Ask for the next token's logits, and no tokens. --choice reads them
    #[arg(long)]
    pub score: bool,
}

#[derive(Args)]
pub struct Choices {
    /// Print the probability of this answer among the choices. Repeat it for each. The server never learns them
    #[arg(long = "choice", value_name = "TEXT", allow_hyphen_values = true)]
    pub list: Vec<String>,
}

#[derive(Args)]
pub struct PaddingChoice {
    /// Pad the prompt to this many tokens, the length that the server sees [default: the next multiple of 32, with wider steps beyond 512]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pad_to: Option<usize>,
    /// Show the server the prompt's exact length, or that of a batch's longest, and save the work on the padding
    #[arg(long, conflicts_with = "pad_to")]
    no_padding: bool,
}

impl PaddingChoice {
    pub fn applied_to(&self, options: Options) -> Options {
        options.padding(match self.pad_to {
            Some(tokens) => Padding::To(tokens),
            None if self.no_padding => Padding::None,
            None => Padding::default(),
        })
    }
}

#[derive(Args)]
pub struct Sampling {
    /// Draw each token at this temperature, up to 2. The server learns it [default: 0, the best token]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Make the draws repeatable. It never touches keys or encryption
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
}

impl Sampling {
    pub fn applied_to(&self, options: Options) -> Options {
        self.seed.into_iter().fold(options.temperature(self.temperature.unwrap_or(0.0)), Options::seed)
    }
}

#[derive(Args)]
pub struct Ending {
    /// Keep the end token and what follows it
    #[arg(long)]
    pub ignore_eos: bool,
}

#[derive(Args)]
pub struct Arithmetic {
    /// The encryption preset. insecure-test is fast, protects nothing, and is refused unless named [default: secure-128-v2]
    #[arg(long, value_name = "NAME")]
    pub params: Option<String>,
    #[command(flatten)]
    pub threads: Threads,
}

#[derive(Args)]
pub struct DeviceChoice {
    /// Where the server's arithmetic runs: cpu, cuda or opencl. cuda:1 names the second device
    #[arg(long = "device", value_name = "NAME", default_value = "cpu", value_parser = Device::named)]
    pub named: Device,
}

impl DeviceChoice {
    /// Opens the device, so that one which cannot be used costs no download.
    pub fn opened_for(&self, options: Options) -> Result<Options, hushloop::Error> {
        self.named.open().map(|_| options.device(self.named.clone()))
    }
}

#[derive(Args)]
pub struct Threads {
    /// Threads to use [default: all cores]
    #[arg(long = "threads", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREADS))]
    pub count: Option<usize>,
}
