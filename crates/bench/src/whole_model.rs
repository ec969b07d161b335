//! ROSETTA's two tables of a whole model: its time under each scheme, and its perplexity with each kind of lookup table.

use std::fmt;

use serde::Serialize;

use crate::sheet::{or_dash, sheet};

/// A model's figures beside the paper's.
#[derive(Debug, Serialize)]
pub struct ModelReport {
    #[serde(skip)]
    context: usize,
    steps: Vec<Timing>,
    plain_perplexity: f64,
    perplexities: Vec<Score>,
}

/// A generated step under one choice of schemes, by `plan`.
#[derive(Debug, Serialize)]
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
#[derive(Debug, Serialize)]
struct Score {
    tables: &'static str,
    simulated_perplexity: f64,
    /// As a share of the plain model's.
    increase: f64,
    out_of_range_windows: usize,
    paper_increase: &'static str,
}

impl ModelReport {
    /// `steps` has the bootstraps, lookups and seconds of a generated step at `context`, under the schemes `auto`, `ckks`
    /// and `tfhe`. `scores` has the perplexity and the windows out of range, with segmented and with single tables.
    pub fn new(
        context: usize,
        steps: [(u64, u64, f64); 3],
        plain_perplexity: f64,
        scores: [(f64, usize); 2],
    ) -> Self {
        let timing = |((bootstraps, lookups, estimated_seconds), (schemes, paper_ratio))| Timing {
            schemes,
            bootstraps,
            lookups,
            estimated_seconds,
            ratio: estimated_seconds / steps[0].2,
            paper_ratio,
        };
        let score = |((simulated_perplexity, out_of_range_windows), (tables, paper_increase))| Score {
            tables,
            simulated_perplexity,
            increase: simulated_perplexity / plain_perplexity - 1.0,
            out_of_range_windows,
            paper_increase,
        };
        let schemes = [("auto", None), ("ckks", Some("1.5-2.1")), ("tfhe", None)];
        Self {
            context,
            steps: steps.into_iter().zip(schemes).map(timing).collect(),
            plain_perplexity,
            perplexities: scores
                .into_iter()
                .zip([("segmented", "+1.4%"), ("single", "+116%")])
                .map(score)
                .collect(),
        }
    }
}

impl fmt::Display for ModelReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "A generated step at context {}, as planned\n{}\n\
             Simulated with every 1/x and 1/sqrt(x) in a table. The plain model's perplexity is {:.2}\n{}\n\
             The paper's figures span three models, and its increases are means.",
            self.context,
            sheet(
                ["Schemes", "Bootstraps", "Lookups", "Seconds", "Ratio", "Paper's"],
                self.steps.iter().map(Timing::cells)
            ),
            self.plain_perplexity,
            sheet(
                ["Tables", "Perplexity", "Increase", "Paper's", "Windows out of range"],
                self.perplexities.iter().map(Score::cells)
            ),
        )
    }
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
