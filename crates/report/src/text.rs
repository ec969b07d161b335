//! A forecast as text.

use std::fmt::{self, Display, Formatter};

use hushloop_base::terminal_excerpt;

use crate::Forecast;
use crate::tables::MOST_ROWS;
use hushloop_base::units::{bytes, count, time};

impl Display for Forecast {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let files = [self.sizes.eval_keys, self.sizes.request, self.sizes.response].map(bytes);
        let cache = self.cache_bytes().map(|size| format!(", the cache {} if it is kept", bytes(size)));
        let fields = [
            ("Model", format!("{}: {}", terminal_excerpt(&self.model), self.shape_sentence())),
            ("Job", self.job_sentence()),
            ("Bootstraps", count(self.bootstraps())),
            ("Lookups", count(self.lookups())),
            ("Time", format!("about {} {}", time(self.estimated_seconds()), self.time_sentence())),
            ("Memory", format!("about {} ({})", bytes(self.footprint.peak()), self.memory_sentence())),
            (
                "Files",
                format!(
                    "evaluation keys {}, request {}, response {}{}",
                    files[0],
                    files[1],
                    files[2],
                    cache.unwrap_or_default()
                ),
            ),
        ];
        fields.iter().try_for_each(|(name, value)| writeln!(out, "{name:<11} {value}"))?;
        self.notices().iter().try_for_each(|notice| writeln!(out, "\n{notice}"))?;
        if let Some(ranks) = &self.ranks {
            write!(out, "\n{}\n{}", ranks.sentence(), ranks.table(self.estimated_seconds()))?;
        }
        if out.alternate() { self.write_details(out) } else { Ok(()) }
    }
}

impl Forecast {
    fn write_details(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{}\n{}\n  {}", self.step_table(), self.law_sentence(), self.law.0)?;
        for table in self.stage_tables().into_iter().chain([self.barrier_table(), self.key_table()]) {
            write!(out, "\n{table}")?;
        }
        write!(out, "\n{}\n{}", self.choice_sentence(), self.choice_table(MOST_ROWS))?;
        writeln!(out, "\n{}\n{}", self.failure_sentence(), self.client_sentence())
    }
}
