//! Figures in columns, apart from how a page draws them.

use std::fmt::{self, Display, Formatter};

pub(crate) struct Table {
    pub heads: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    pub bars: Vec<Bars>,
}

/// A column that a page also draws.
pub(crate) struct Bars {
    pub column: usize,
    /// The style sheet's name for their colour.
    pub class: &'static str,
    pub values: Vec<f64>,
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
