//! The choices that change a job's cost and not its tokens.

/// How bootstraps are placed. Both ways fix them before the run, and give the same tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// AR-HE's threshold rule: a bootstrap wherever the next stage could not run without one.
    Rule,
    /// ROSETTA's shortest path, which never costs more.
    #[default]
    Search,
}

/// Which scheme evaluates `1/x` and `1/sqrt(x)`. Until `Options::schemes` names one, lookup tables serve only a
/// model that cannot run without them, and keys that have them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schemes {
    /// Whichever is quicker: for each function under [`Placement::Search`], and for a whole pass under
    /// [`Placement::Rule`]. With keys that have none for lookup tables, it is CKKS.
    #[default]
    Auto,
    /// Polynomials and iterations in CKKS.
    Ckks,
    /// Lookup tables in TFHE.
    Tfhe,
}

/// One of AR-HE's optimizations. None of them changes the tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimization {
    /// Skipping work that the output cannot depend on: reserved state, and what the causal mask zeroes.
    DeadWork,
    /// Refreshing several operands with one bootstrap.
    Packing,
    /// Keeping an encrypted KV cache: the keys and values of past positions.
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
}

/// How a job is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Skip what cannot reach the output: reserved blocks that the context has not reached, pairs that the
    /// causal mask hides, and the rest of the last layer for a position that chooses no token.
    pub dead_work: bool,
    /// Pack the scores of many pairs into one vector, two vectors into one bootstrap, and several blocks into one pass.
    pub packing: bool,
    /// Keep the KV cache from step to step. Without it, every step runs the whole context again.
    pub cache: bool,
    /// The most pairs in a packed vector. The default, and the limit, is the padded width of a head.
    pub group_width: Option<usize>,
    /// The most blocks in a prefill pass. The default, and the limit, is eight.
    pub prefill_blocks: Option<usize>,
    /// Return the final hidden state beside each token.
    pub probe: bool,
    /// How bootstraps are placed.
    pub placement: Placement,
    /// Who evaluates `1/x` and `1/sqrt(x)`.
    pub schemes: Schemes,
    /// Have the simulator read one table of constants for each segmented one. This does change tokens.
    pub single_tables: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dead_work: true,
            packing: true,
            cache: true,
            group_width: None,
            prefill_blocks: None,
            probe: false,
            placement: Placement::default(),
            schemes: Schemes::default(),
            single_tables: false,
        }
    }
}

impl Settings {
    /// The flag that turns `optimization` on.
    pub fn switch(&mut self, optimization: Optimization) -> &mut bool {
        match optimization {
            Optimization::DeadWork => &mut self.dead_work,
            Optimization::Packing => &mut self.packing,
            Optimization::Cache => &mut self.cache,
        }
    }

    /// The vectors that share one bootstrap.
    pub(crate) fn sharing(&self) -> usize {
        if self.packing { 2 } else { 1 }
    }
}
