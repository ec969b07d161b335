//! `bench model`.

use hushloop::{Options, Schemes};
use hushloop_bench::ModelReport;

use super::{arguments, setting, with_setting};
use crate::cli::accuracy::read_text;
use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::setup::{load, start};

pub fn run(arguments: &arguments::Model, console: &mut Console) -> Result<(), Failure> {
    let &arguments::Model { context, window, windows, .. } = arguments;
    let (options, params) = start(&arguments.arithmetic)?;
    let (options, text) = (options.chat_template(false), read_text(&arguments.text)?);
    let model = load(&arguments.model, console)?;
    let schemes = [Schemes::Auto, Schemes::Ckks, Schemes::Tfhe];
    let steps = hushloop::step_times(&model, context, &options, &schemes, |event| console.show(event))?;
    let steps = [0, 1, 2].map(|at| (steps[at].bootstraps, steps[at].lookups, steps[at].seconds));

    let mut score = |options: &Options| {
        let found = hushloop::evaluate(&model, &text, window, windows, options, |event| console.show(event));
        console.end_stage();
        found
    };
    let tabulated = options.schemes(Schemes::Tfhe);
    let found = [score(&tabulated)?, score(&tabulated.single_tables())?];
    let scores = found.map(|found| (found.simulated_perplexity, found.out_of_range_windows));
    let report = ModelReport::new(context, steps, found[0].plain_perplexity, scores);
    console.result(&format!("{report}\n{}", setting(params)), &with_setting(&report, params));
    Ok(())
}
