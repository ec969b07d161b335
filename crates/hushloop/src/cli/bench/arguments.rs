//! The grammar and help of `bench`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Subcommand, value_parser};
use hushloop_bench::{Function, Interval, Levels};

use crate::cli::options::{Arithmetic, DeviceChoice, ModelChoice, Optimizations, PaddingChoice, Threads};

#[derive(Subcommand)]
pub enum Bench {
    /// Time one bootstrap of full complex slots, and measure its precision
    #[command(before_help = "Example: hushloop bench bootstrap --threads 1")]
    Bootstrap {
        #[command(flatten)]
        arithmetic: Arithmetic,
        #[command(flatten)]
        device: DeviceChoice,
    },
    /// Check every kernel of a GPU against the CPU
    #[command(before_help = "Example: hushloop bench kernels --device opencl")]
    Kernels {
        #[command(flatten)]
        device: DeviceChoice,
        #[command(flatten)]
        threads: Threads,
    },
    /// Time table lookups from CKKS and back, and measure their precision
    #[command(before_help = "Example: hushloop bench lookup --function gelu --range=-20:20")]
    Lookup(Lookup),
    /// Compare a segmented table with a single one, and with an iteration or a series
    #[command(before_help = "Example: hushloop bench functions --function gelu")]
    Functions(Functions),
    /// Compare a softmax in hybrid, all-CKKS and all-table form
    #[command(before_help = "Example: hushloop bench softmax --entries 2048")]
    Softmax(Softmax),
    /// Compare LayerNorm and RMSNorm in hybrid, all-CKKS and all-table form
    #[command(before_help = "Example: hushloop bench norm --range 0.01:100")]
    Norm(Norm),
    /// Time the reading of a prompt under encryption, by stage and by kernel
    #[command(before_help = "Example: hushloop bench prefill -m openai-community/gpt2 --prompt-tokens 32")]
    Prefill(Prefill),
    /// Time one generated step under encryption, by stage and by kernel
    #[command(before_help = "Example: hushloop bench step -m openai-community/gpt2 --context 33")]
    Step(Step),
    /// Compare a model's planned time under each scheme, and its perplexity with each kind of table
    #[command(before_help = "Example: hushloop bench model -m openai-community/gpt2 --text sample.txt")]
    Model(Model),
}

#[derive(Args)]
pub struct Lookup {
    /// What to look up
    #[arg(long, value_name = "NAME", value_parser = function())]
    pub function: Function,
    /// The inputs that the table covers
    #[arg(long, value_name = "LO:HI", value_parser = range, allow_hyphen_values = true)]
    pub range: Interval,
    /// The values that share a scheme switch, up to 256
    #[arg(long, value_name = "K", default_value_t = 12)]
    pub batch: usize,
    /// Fit the table to this absolute precision at every input [default: 16 relative bits for an inverse, else 17]
    #[arg(long, value_name = "B", value_parser = value_parser!(u32).range(1..))]
    pub bits: Option<u32>,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Args)]
pub struct Common {
    /// The levels at which every form starts and ends. Equal ones make it pay back each level that it spends
    #[arg(long, value_name = "IN:OUT", value_parser = levels, default_value = "12:12")]
    pub levels: Levels,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Args)]
pub struct Functions {
    /// The functions, with commas between them [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = function())]
    pub function: Vec<Function>,
    /// Their ranges [default: 0.01:10,0.01:100 for an inverse, else -20:20]
    #[arg(long, value_name = "LO:HI,...", value_delimiter = ',', value_parser = range, allow_hyphen_values = true)]
    pub range: Vec<Interval>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Softmax {
    /// The ranges of the scores
    #[arg(long, value_name = "LO:HI,...", value_delimiter = ',', value_parser = range, allow_hyphen_values = true)]
    #[arg(default_value = "-8:8,-128:128")]
    pub range: Vec<Interval>,
    /// The numbers of scores, each a power of two
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "2048")]
    pub entries: Vec<usize>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Norm {
    /// The ranges of the variance
    #[arg(long, value_name = "LO:HI,...", value_delimiter = ',', value_parser = range, allow_hyphen_values = true)]
    #[arg(default_value = "1:10,0.01:100")]
    pub range: Vec<Interval>,
    /// The length of the vector, a power of two
    #[arg(long, value_name = "N", default_value_t = 1024)]
    pub entries: usize,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Prefill {
    /// The prompt's encrypted tokens, which are padded as in a run
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub prompt_tokens: usize,
    #[command(flatten)]
    pub padding: PaddingChoice,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Step {
    /// The positions that the step attends to, the public prefix included
    #[arg(long, value_name = "N", default_value_t = 33)]
    pub context: usize,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    pub model: ModelChoice,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Args)]
pub struct Model {
    #[command(flatten)]
    pub model: ModelChoice,
    /// The text to score
    #[arg(long, value_name = "FILE")]
    pub text: PathBuf,
    /// Tokens in each window
    #[arg(long, value_name = "W", default_value_t = 63)]
    pub window: usize,
    /// Windows to score, from the start of the text
    #[arg(long, value_name = "K", default_value_t = 2)]
    pub windows: usize,
    /// The positions that the planned step attends to, the public prefix included
    #[arg(long, value_name = "N", default_value_t = 33)]
    pub context: usize,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
}

fn function() -> impl TypedValueParser<Value = Function> {
    PossibleValuesParser::new(Function::ALL.map(Function::name)).map(|name| {
        Function::ALL.into_iter().find(|known| known.name() == name).expect("only these names pass")
    })
}

fn pair<T: std::str::FromStr>(text: &str) -> Option<(T, T)> {
    let (first, second) = text.split_once(':')?;
    Some((first.trim().parse().ok()?, second.trim().parse().ok()?))
}

fn range(text: &str) -> Result<Interval, &'static str> {
    pair(text)
        .map(|(low, high)| Interval::new(low, high))
        .ok_or("give two numbers with a colon, such as 0.01:10")
}

fn levels(text: &str) -> Result<Levels, &'static str> {
    pair(text)
        .map(|(input, output)| Levels { input, output })
        .ok_or("give two levels with a colon, such as 17:0")
}
