//! The tables of a forecast, apart from how they are printed.

use std::collections::BTreeMap;

use crate::forecast::Cost;
use crate::study::Trial;
use crate::table::{Bars, Table};
use crate::{Forecast, json};
use hushloop_base::units::{bytes, count, percent, time};
use hushloop_plan::Optimization;

/// A table of steps leaves out its middle beyond this many rows.
pub(crate) const MOST_ROWS: usize = 12;

impl Forecast {
    /// Steps of equal counts share a row.
    pub(crate) fn step_table(&self) -> Table {
        let span = |first: usize, last: usize| {
            if first == last { count(first) } else { format!("{}-{}", count(first), count(last)) }
        };
        let steps: Vec<_> =
            self.steps.iter().enumerate().map(|(index, step)| (index, step, self.baseline(index))).collect();
        let runs = steps.chunk_by(|a, b| (a.1.kind, a.1.bootstraps, a.2) == (b.1.kind, b.1.bootstraps, b.2));
        let row = |run: &[(usize, &hushloop_plan::Step, u64)]| {
            let ((first, step, baseline), (last, end, _)) = (run[0], run[run.len() - 1]);
            let seconds =
                run.iter().map(|(_, step, _)| step.estimated_seconds).sum::<f64>() / run.len() as f64;
            vec![
                format!("{} {}", span(first + 1, last + 1), step.kind.name()),
                span(step.context, end.context),
                count(step.bootstraps),
                count(baseline),
                time(self.speed_factor * seconds),
            ]
        };
        let mut rows: Vec<_> = runs.map(row).collect();
        if rows.len() > MOST_ROWS {
            rows.splice(MOST_ROWS - 2..rows.len() - 1, [vec!["...".into()]]);
        }
        let baseline: u64 = steps.iter().map(|step| step.2).sum();
        let total = [
            "Whole job".into(),
            String::new(),
            count(self.bootstraps()),
            count(baseline),
            time(self.estimated_seconds()),
        ];
        rows.push(total.into());
        Table {
            heads: vec!["Each step", "Context", "Bootstraps", "AR-HE's law", "Time"],
            rows,
            bars: Vec::new(),
        }
    }

    /// The prompt step, and the last step if there is another.
    pub(crate) fn stage_tables(&self) -> Vec<Table> {
        let last = self.steps.len() - 1;
        let shown = [(0, "Prompt step", "accent"), (last, "Last generated step", "ours")];
        let table = |&(index, head, class): &(usize, &'static str, &'static str)| {
            let step = &self.steps[index];
            let costs = Vec::from_iter(step.stages.iter().map(|stage| Cost {
                bootstraps: stage.bootstraps,
                seconds: self.speed_factor * stage.seconds,
            }));
            let row = |(stage, cost): (&hushloop_plan::StageCost, &Cost)| {
                vec![
                    stage.kind.name().into(),
                    count(cost.bootstraps),
                    time(cost.seconds),
                    percent(stage.seconds / step.estimated_seconds),
                ]
            };
            Table {
                heads: vec![head, "Bootstraps", "Time", "Share"],
                rows: step.stages.iter().zip(&costs).map(row).collect(),
                bars: vec![Bars {
                    column: 3,
                    class,
                    values: costs.iter().map(|cost| cost.seconds).collect(),
                }],
            }
        };
        shown[..self.steps.len().min(2)].iter().map(table).collect()
    }

    /// Widths are grouped by powers of two.
    pub(crate) fn barrier_table(&self) -> Table {
        let mut groups: BTreeMap<usize, [u64; 2]> = BTreeMap::new();
        for (&width, &barriers) in self.steps.iter().flat_map(|step| &step.barriers) {
            let [all, bootstraps] = groups.entry(width.next_power_of_two()).or_default();
            (*all, *bootstraps) = (*all + barriers, *bootstraps + barriers * width as u64);
        }
        let row = |(&most, &[barriers, bootstraps]): (&usize, &[u64; 2])| {
            let widths =
                if most <= 2 { count(most) } else { format!("{}-{}", count(most / 2 + 1), count(most)) };
            vec![widths, count(barriers), count(bootstraps)]
        };
        Table {
            heads: vec!["Barrier width", "Barriers", "Bootstraps"],
            rows: groups.iter().map(row).collect(),
            bars: vec![Bars {
                column: 2,
                class: "accent",
                values: groups.values().map(|group| group[1] as f64).collect(),
            }],
        }
    }

    /// Any beyond `most_rows` are left out.
    pub(crate) fn choice_table(&self, most_rows: usize) -> Table {
        let row = |choice: &hushloop_plan::Choice| {
            let [ckks, tfhe] = choice.seconds.map(|seconds| {
                seconds.map_or("none".into(), |seconds| format!("{:.2} s", self.speed_factor * seconds))
            });
            let scheme = if choice.by_table { "TFHE" } else { "CKKS" };
            vec![
                format!("{} in {}", choice.function, choice.stage),
                count(choice.values),
                ckks,
                tfhe,
                scheme.into(),
            ]
        };
        let mut rows: Vec<_> = self.choices.iter().take(most_rows).map(row).collect();
        if self.choices.len() > most_rows {
            rows.push(vec!["... all are in --json and --report".into()]);
        }
        Table { heads: vec!["Inverse", "Values", "In CKKS", "In TFHE", "Chosen"], rows, bars: Vec::new() }
    }

    pub(crate) fn key_table(&self) -> Table {
        let row = |key: &hushloop_params::KeySecurity| {
            let weight = key.weight.map(|weight| format!(", weight {weight}")).unwrap_or_default();
            vec![
                format!("{}{weight}", json::secret_name(key)),
                count(key.dimension),
                count(key.log_modulus),
                key.limit().map_or("none".into(), count),
                key.noise.to_string(),
                if key.is_secure() { "128 bits" } else { "insecure" }.into(),
            ]
        };
        let heads = vec!["Secret", "Dimension", "Modulus bits", "Limit", "Noise", "Security"];
        Table { heads, rows: self.keys().iter().map(row).collect(), bars: Vec::new() }
    }
}

/// For the prompt step, and for the generated step with the memory of both.
pub(crate) fn ablation_tables(trials: &[Trial]) -> [Table; 2] {
    let added = || Optimization::ALL.iter().map(|added| format!("+ {}", added.name()));
    [(0, "Prompt step", "accent"), (1, "Generated step", "ours")].map(|(step, head, class)| {
        let columns = 4 + step;
        let row = |(name, trial): (String, &Trial)| {
            let Trial { bootstraps, seconds, baseline, memory, .. } = *trial;
            [name, count(bootstraps[step]), count(baseline[step]), time(seconds[step]), bytes(memory)]
                [..columns]
                .to_vec()
        };
        let values = trials.iter().map(|trial| trial.bootstraps[step] as f64).collect();
        Table {
            heads: [head, "Bootstraps", "AR-HE's law", "Time", "Memory"][..columns].to_vec(),
            rows: ["unoptimized".into()].into_iter().chain(added()).zip(trials).map(row).collect(),
            bars: vec![Bars { column: 1, class, values }],
        }
    })
}
