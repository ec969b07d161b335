//! The command line's grammar and help.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use hushloop::{Device, Event, Model, Optimization, Options};

use crate::accuracy::{Calibrate, Eval};
use crate::bench::Bench;
use crate::keys::Keygen;
use crate::splitting::Splitting;
pub use crate::wording::Template;
use crate::wording::{System, Variables};
use crate::{remote, service};

/// Far more than any machine has cores, and few enough to start.
const MAX_THREADS: u64 = 1024;

const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 failed, 2 wrong usage, 3 the answer was cut short because a value left its range.";

/// Run a pretrained language model on an encrypted prompt.
#[derive(Parser)]
#[command(name = "hushloop", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object on standard output
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Do the whole job on one machine, as both client and server
    Generate(Generate),
    /// Server: describe a model for clients, with no weights
    Manifest(Manifest),
    /// Client: make a secret key and the evaluation keys for a manifest
    Keygen(Keygen),
    /// Client: encrypt a prompt into a request
    Encrypt(Encrypt),
    /// Server: answer a request, with no secret and no client
    Run(Run),
    /// Client: decrypt a response and print its text
    Decrypt(Decrypt),
    /// Server: take keys and jobs over HTTP, and keep them through crashes
    Serve(service::Serve),
    /// Client: queue a prompt on a server, and print the job's id
    Submit(remote::Submit),
    /// Client: list your jobs on a server
    Jobs(remote::Jobs),
    /// Client: show where a job stands
    Status(remote::NamedJob),
    /// Client: decrypt and print a job's finished tokens
    Fetch(remote::Fetch),
    /// Client: stop a job
    Cancel(remote::NamedJob),
    /// Client: remove an ended job and its result from the server
    Delete(remote::NamedJob),
    /// Tell what a job will cost, without keys and even without weights
    Plan(Plan),
    /// Compare the simulated circuit with the plain model on a text
    Eval(Eval),
    /// Server: set a model's ranges for your own kind of text
    Calibrate(Calibrate),
    /// Check any Hushloop file and show what it tells without a key
    Inspect {
        /// A manifest, key, request, response or checkpoint
        file: PathBuf,
    },
    /// Measure the engine
    #[command(subcommand)]
    Bench(Bench),
}

#[derive(Args)]
pub struct Generate {
    #[command(flatten)]
    pub model: ModelChoice,
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub ending: Ending,
    /// How to compute
    #[arg(long, value_enum, default_value_t = Mode::Encrypted)]
    pub mode: Mode,
    /// Refuse a job of more positions than this [default: the model's limit]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    /// Compare each step with the plain model: its token and its final hidden state
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Args)]
pub struct Manifest {
    #[command(flatten)]
    pub model: ModelChoice,
    /// The manifest to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The most positions that prefix, prompt and new tokens may take [default: 256, or the model's limit if lower]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    #[command(flatten)]
    pub template: Template,
    #[command(flatten)]
    pub schemes: SchemeChoice,
    #[command(flatten)]
    pub engine: Engine,
}

#[derive(Args)]
pub struct Encrypt {
    /// The folder that keygen wrote
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    pub keys: PathBuf,
    #[command(flatten)]
    pub request: Request,
    /// The request to write
    #[arg(short, long, value_name = "REQUEST")]
    pub output: PathBuf,
    #[command(flatten)]
    pub threads: Threads,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub model: ModelChoice,
    /// The client's eval.keys
    #[arg(long, value_name = "FILE")]
    pub eval_keys: PathBuf,
    /// The client's request
    pub request: PathBuf,
    /// The response to write
    #[arg(short, long, value_name = "RESPONSE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub splitting: Splitting,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Args)]
pub struct Decrypt {
    /// The folder that keygen wrote
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    pub keys: PathBuf,
    /// The server's response
    pub response: PathBuf,
    /// Refuse a response to any request but this one: its file, or the id that encrypt printed
    #[arg(long, value_name = "REQUEST")]
    pub request: Option<PathBuf>,
    #[command(flatten)]
    pub ending: Ending,
    #[command(flatten)]
    pub threads: Threads,
}

#[derive(Args)]
pub struct Plan {
    /// A Hugging Face id, a folder, random:SHAPE, or for a projection a config.json or a SHAPE [default: the bundled model]
    #[arg(short, long)]
    pub model: Option<String>,
    #[command(flatten)]
    pub revision: Revision,
    /// The encrypted tokens of the prompt, a chat template's included. --system adds its own
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub prompt_tokens: usize,
    /// Tokens to generate
    #[arg(short = 'n', long, value_name = "N", default_value_t = 4, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub tokens: usize,
    #[command(flatten)]
    pub system: System,
    /// The context of the manifest that the job is for [default: enough for the job]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    #[command(flatten)]
    pub template: Template,
    #[command(flatten)]
    pub variables: Variables,
    /// Plan a batch of this many prompts of that length
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZeroUsize>,
    /// Also cost the job on this many ranks of `run --split`
    #[arg(long, value_name = "R", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub ranks: Option<usize>,
    /// Find the fewest ranks that hold the job with this many GiB each [default: this machine's free memory]
    #[arg(long, value_name = "GIB", requires = "ranks", value_parser = clap::value_parser!(u32).range(1..))]
    pub rank_memory: Option<u32>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Taken as by generate, so that one set of options serves both. It changes no cost.
    #[arg(long, hide = true)]
    pub ignore_eos: bool,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub device: DeviceChoice,
    #[command(flatten)]
    pub sampling: Sampling,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Selection {
    /// Standardise, shift and cube the logits
    Cutmax,
    /// Square and normalise a softmax, which takes fewer bootstraps
    Square,
}

#[derive(Args)]
pub struct Selecting {
    /// How the next token is chosen under encryption
    #[arg(long, value_enum, default_value_t = Selection::Square)]
    selection: Selection,
}

impl Selecting {
    pub fn chosen(&self) -> hushloop::Selection {
        match self.selection {
            Selection::Cutmax => hushloop::Selection::CutMax,
            Selection::Square => hushloop::Selection::Square,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Schemes {
    /// Whichever is quicker, place by place
    Auto,
    /// Polynomials and iterations, which need no keys for tables
    Ckks,
    /// Lookup tables
    Tfhe,
}

#[derive(Args)]
pub struct SchemeChoice {
    /// Who evaluates 1/x and 1/sqrt(x) [default: ckks, or auto if the model needs tables or the keys have them]
    #[arg(long, value_enum)]
    schemes: Option<Schemes>,
}

impl SchemeChoice {
    pub fn applied_to(&self, options: Options) -> Options {
        match self.schemes {
            Some(Schemes::Auto) => options.schemes(hushloop::Schemes::Auto),
            Some(Schemes::Ckks) => options.schemes(hushloop::Schemes::Ckks),
            Some(Schemes::Tfhe) => options.schemes(hushloop::Schemes::Tfhe),
            None => options,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Placement {
    /// Wherever the next stage could not run without one
    Rule,
    /// By a shortest path, which is never slower
    Search,
}

#[derive(Args)]
pub struct Optimizations {
    /// How bootstraps are placed
    #[arg(long, value_enum, default_value_t = Placement::Search)]
    pub placement: Placement,
    #[command(flatten)]
    pub schemes: SchemeChoice,
    #[command(flatten)]
    pub selecting: Selecting,
    /// Optimizations to switch off, with commas between them
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = optimization())]
    pub without: Vec<Optimization>,
    /// The most operands that packing refreshes together [default: as many as fit]
    #[arg(long, value_name = "N")]
    pub group_width: Option<NonZeroUsize>,
}

fn optimization() -> impl TypedValueParser<Value = Optimization> {
    let all = || Optimization::ALL.iter().copied();
    PossibleValuesParser::new(all().map(Optimization::name))
        .map(move |name| all().find(|known| known.name() == name).expect("only these names pass"))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// Under encryption
    Encrypted,
    /// The same circuit on clear values, with modelled noise
    Simulate,
    /// The exact model, in the clear
    Plain,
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
    /// Answer several prompts in one request: a file with one JSON string on each line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "file"])]
    pub prompts: Option<PathBuf>,
    /// Tokens to generate
    #[arg(short = 'n', long, value_name = "N", default_value_t = 4, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub tokens: usize,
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
pub struct Engine {
    /// The encryption preset. insecure-test is fast, protects nothing, and is refused unless named [default: secure-128-v1]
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
