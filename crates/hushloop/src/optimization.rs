//! The optimizations that can be switched off.

use hushloop_plan::Settings;

/// One of AR-HE's optimizations. None of them changes the tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimization {
    /// Skipping work that the output cannot depend on: reserved state, and what the causal mask zeroes.
    DeadWork,
    /// Refreshing several operands with one bootstrap.
    Packing,
    /// Keeping the keys and values of past positions, encrypted.
    Cache,
}

impl Optimization {
    /// All of them, in the order in which the ablation adds them.
    pub const ALL: &[Self] = &[Self::DeadWork, Self::Packing, Self::Cache];

    /// Its name on the command line: `dead-work`, `packing` or `cache`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DeadWork => "dead-work",
            Self::Packing => "packing",
            Self::Cache => "cache",
        }
    }

    pub(crate) fn switch(self, settings: &mut Settings) -> &mut bool {
        match self {
            Self::DeadWork => &mut settings.dead_work,
            Self::Packing => &mut settings.packing,
            Self::Cache => &mut settings.cache,
        }
    }
}
