//! Several ways to compute one thing, on the same inputs and between the same levels.

use serde::Serialize;

use crate::party::bits;
use crate::program::{Program, Run};
use crate::{BenchError, Party};

/// A comparison that is ready to run.
pub struct Comparison {
    pub(crate) case: String,
    /// The first is typical, and is scored.
    pub(crate) trials: Vec<Trial>,
    /// The times of all are divided by that of the first.
    pub(crate) forms: Vec<Form>,
}

/// One input, and the exact result.
pub(crate) struct Trial {
    pub input: Vec<f64>,
    pub expected: Vec<f64>,
    /// The values that a scheme switch looks up. Only a trial with one is timed.
    pub values: usize,
    /// Whether it was made to strain the arithmetic.
    pub is_hard: bool,
}

pub(crate) struct Form {
    name: &'static str,
    program: Program,
    /// The paper's ratio and bits, where it has them.
    paper: [Option<&'static str>; 2],
}

impl Form {
    pub fn new(
        name: &'static str,
        program: Option<Program>,
        paper: [Option<&'static str>; 2],
    ) -> Result<Self, BenchError> {
        Ok(Self { name, program: program.ok_or(BenchError::NoProgram(name))?, paper })
    }
}

/// What one form took. Bits are minus the binary logarithm of the root-mean-square absolute error.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    /// What was computed.
    pub case: String,
    /// In which way.
    pub form: &'static str,
    /// The choices that were made for it.
    pub recipe: String,
    /// The median wall time.
    pub seconds: f64,
    /// Those seconds over the first form's.
    pub ratio: f64,
    /// Whether most of its lookups were modelled, and their time projected from a sample.
    pub projected: bool,
    /// Those that end a lookup are included.
    pub bootstraps: u64,
    /// The values that went through tables.
    pub lookups: u64,
    /// On the typical input.
    pub bits: f64,
    /// On the worst of all inputs, if it ran on any hard one.
    pub worst_input_bits: Option<f64>,
    /// The paper's figure for `ratio`.
    pub paper_ratio: Option<&'static str>,
    /// The paper's figure for `bits`.
    pub paper_bits: Option<&'static str>,
}

impl Comparison {
    /// Gives a row for each form. `progress` gets the share that is done.
    pub fn run(&self, party: &Party, progress: &mut dyn FnMut(f64)) -> Vec<Row> {
        let mut runs: Vec<Vec<Run>> = self.forms.iter().map(|_| Vec::new()).collect();
        // The forms take turns, so that a busy spell slows them alike.
        for (number, trial) in self.trials.iter().enumerate() {
            for (index, (form, runs)) in self.forms.iter().zip(&mut runs).enumerate() {
                progress((number as f64 + index as f64 / self.forms.len() as f64) / self.trials.len() as f64);
                if !runs.iter().any(|run| run.is_projected) {
                    runs.push(form.program.run(party, &trial.input, trial.values));
                }
            }
        }
        let mut rows: Vec<Row> =
            self.forms.iter().zip(&runs).map(|(form, runs)| self.row(form, runs)).collect();
        let unit = rows[0].seconds;
        rows.iter_mut().for_each(|row| row.ratio = row.seconds / unit);
        rows
    }

    fn row(&self, form: &Form, runs: &[Run]) -> Row {
        let runs = || runs.iter().zip(&self.trials);
        let score = |(run, trial): (&Run, &Trial)| bits(&run.results, &trial.expected);
        let mut timed: Vec<&Run> =
            runs().filter(|(_, trial)| trial.values == 1).map(|(run, _)| run).collect();
        timed.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let median = timed[timed.len() / 2];
        Row {
            case: self.case.clone(),
            form: form.name,
            recipe: form.program.recipe.clone(),
            seconds: median.seconds,
            ratio: 1.0,
            projected: median.is_projected,
            bootstraps: median.bootstraps,
            lookups: median.lookups,
            bits: runs().map(score).next().expect("every form runs the first trial"),
            worst_input_bits: runs()
                .map(score)
                .min_by(f64::total_cmp)
                .filter(|_| runs().any(|(_, trial)| trial.is_hard)),
            paper_ratio: form.paper[0],
            paper_bits: form.paper[1],
        }
    }
}
