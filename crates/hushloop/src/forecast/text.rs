//! A forecast as text.

use std::fmt::{self, Display, Formatter};

use hushloop_base::terminal_excerpt;

use super::Forecast;
use super::tables::{MOST_ROWS, Table};
use crate::units::{bytes, count, time};

impl Display for Forecast {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let files = [self.sizes.eval_keys, self.sizes.request, self.sizes.response].map(bytes);
        let fields = [
            ("Model", format!("{}: {}", terminal_excerpt(&self.model), self.shape_sentence())),
            ("Job", self.job_sentence()),
            ("Bootstraps", count(self.bootstraps())),
            ("Lookups", count(self.lookups())),
            ("Time", format!("about {} {}", time(self.estimated_seconds()), self.time_sentence())),
            ("Memory", format!("about {} ({})", bytes(self.footprint.peak()), self.memory_sentence())),
            ("Files", format!("evaluation keys {}, request {}, response {}", files[0], files[1], files[2])),
        ];
        fields.iter().try_for_each(|(name, value)| writeln!(out, "{name:<11} {value}"))?;
        self.notices().iter().try_for_each(|notice| writeln!(out, "\n{notice}"))?;
        writeln!(out, "\n{}\n{}\n  {}", self.step_table(), self.law_sentence(), self.law.0)?;
        for table in self.stage_tables().into_iter().chain([self.barrier_table(), self.key_table()]) {
            write!(out, "\n{table}")?;
        }
        write!(out, "\n{}\n{}", self.choice_sentence(), self.choice_table(MOST_ROWS))?;
        if let Some(ranks) = &self.ranks {
            write!(out, "\n{}\n{}", ranks.sentence(), ranks.table(self))?;
        }
        writeln!(out, "\n{}\n{}", self.failure_sentence(), self.client_sentence())
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let heads: Vec<String> = self.heads.iter().map(ToString::to_string).collect();
        let lines = || [&heads].into_iter().chain(&self.rows);
        let width = |column: usize| {
            lines()
                .filter(|line| line.len() > 1)
                .filter_map(|line| line.get(column))
                .map(String::len)
                .max()
                .unwrap_or(0)
        };
        for line in lines() {
            for (column, cell) in line.iter().enumerate() {
                match (column, width(column)) {
                    (0, _) if line.len() == 1 => write!(out, "{cell}")?,
                    (0, width) => write!(out, "{cell:<width$}")?,
                    (_, width) => write!(out, "   {cell:>width$}")?,
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
