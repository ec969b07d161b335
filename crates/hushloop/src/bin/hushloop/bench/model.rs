//! `bench model`: ROSETTA's two tables of a whole model.

use hushloop::{Model, Options, Schemes};
use serde::Serialize;
use serde_json::{Value, json};

use super::sheet::{or_dash, sheet};
use super::{arguments, setting, with_setting};
use crate::accuracy::read_text;
use crate::console::Console;
use crate::failure::Failure;
use crate::setup::{load, start};

/// A generated step under one choice of schemes, by `plan`.
#[derive(Serialize)]
struct Timing {
    schemes: &'static str,
    bootstraps: u64,
    lookups: u64,
    estimated_seconds: f64,
    /// Over the time under `auto`.
    ratio: f64,
    paper_ratio: Option<&'static str>,
}

/// The text's score with one kind of table.
#[derive(Serialize)]
struct Score {
    tables: &'static str,
    simulated_perplexity: f64,
    /// As a share of the plain model's.
    increase: f64,
    out_of_range_windows: usize,
    paper_increase: &'static str,
}

pub fn run(arguments: &arguments::Model, console: &mut Console) -> Result<(), Failure> {
    let (options, params) = start(&arguments.arithmetic)?;
    let (options, text) = (options.chat_template(false), read_text(&arguments.text)?);
    let model = load(&arguments.model, console)?;
    let timings = timings(&model, arguments.context, &options, console)?;

    let (mut scores, mut plain) = (Vec::new(), f64::NAN);
    let tabulated = options.schemes(Schemes::Tfhe);
    for (tables, options, paper_increase) in
        [("segmented", tabulated.clone(), "+1.4%"), ("single", tabulated.single_tables(), "+116%")]
    {
        let (window, windows) = (arguments.window, arguments.windows);
        let found =
            hushloop::evaluate(&model, &text, window, windows, &options, |event| console.show(event))?;
        console.end_stage();
        plain = found.plain_perplexity;
        scores.push(Score {
            tables,
            simulated_perplexity: found.simulated_perplexity,
            increase: found.simulated_perplexity / plain - 1.0,
            out_of_range_windows: found.out_of_range_windows,
            paper_increase,
        });
    }

    let text = format!(
        "A generated step at context {}, as planned\n{}\n\
         Simulated with every 1/x and 1/sqrt(x) in a table. The plain model's perplexity is {plain:.2}\n{}\n\
         The paper's figures span three models, and its increases are means.\n{}",
        arguments.context,
        sheet(
            ["Schemes", "Bootstraps", "Lookups", "Seconds", "Ratio", "Paper's"],
            timings.iter().map(Timing::cells)
        ),
        sheet(
            ["Tables", "Perplexity", "Increase", "Paper's", "Windows out of range"],
            scores.iter().map(Score::cells)
        ),
        setting(params),
    );
    let fields: Value = json!({ "steps": timings, "plain_perplexity": plain, "perplexities": scores });
    console.result(&text, &with_setting(fields, params));
    Ok(())
}

fn timings(
    model: &Model,
    context: usize,
    options: &Options,
    console: &mut Console,
) -> Result<Vec<Timing>, Failure> {
    let schemes = [Schemes::Auto, Schemes::Ckks, Schemes::Tfhe];
    let steps = hushloop::step_times(model, context, options, &schemes, |event| console.show(event))?;
    let timing = |(step, (schemes, paper_ratio)): (&hushloop::Step, _)| Timing {
        schemes,
        bootstraps: step.bootstraps,
        lookups: step.lookups,
        estimated_seconds: step.seconds,
        ratio: step.seconds / steps[0].seconds,
        paper_ratio,
    };
    Ok(steps.iter().zip([("auto", None), ("ckks", Some("1.5-2.1")), ("tfhe", None)]).map(timing).collect())
}

impl Timing {
    fn cells(&self) -> [String; 6] {
        let [bootstraps, lookups] = [self.bootstraps, self.lookups].map(|count| count.to_string());
        let (seconds, ratio) = (format!("{:.1}", self.estimated_seconds), format!("{:.2}", self.ratio));
        [self.schemes.into(), bootstraps, lookups, seconds, ratio, or_dash(self.paper_ratio)]
    }
}

impl Score {
    fn cells(&self) -> [String; 5] {
        let is_finite = self.simulated_perplexity.is_finite();
        [
            self.tables.into(),
            or_dash(is_finite.then(|| format!("{:.2}", self.simulated_perplexity))),
            or_dash(is_finite.then(|| format!("{:+.2}%", 100.0 * self.increase))),
            self.paper_increase.into(),
            self.out_of_range_windows.to_string(),
        ]
    }
}
