//! The choices that change a job's cost and not its tokens.

/// How bootstraps are placed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// AR-HE's threshold rule.
    Rule,
    /// ROSETTA's shortest path, which never costs more.
    #[default]
    Search,
}

/// Who evaluates `1/x` and `1/sqrt(x)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schemes {
    /// The cheaper scheme: for each one under the search, and for a whole pass under the rule.
    #[default]
    Auto,
    /// Polynomials and iterations.
    Ckks,
    /// Tables.
    Tfhe,
}

/// How a job is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Skip what cannot reach the output: reserved blocks that the context has not reached, pairs that the
    /// causal mask hides, and the rest of the last layer for a position that chooses no token.
    pub dead_work: bool,
    /// Pack the scores of many pairs into one vector, and two vectors into one bootstrap.
    pub packing: bool,
    /// Keep keys and values from step to step. Without it, every step runs the whole context again.
    pub cache: bool,
    /// The most pairs in a packed vector. The default, and the limit, is the padded width of a head.
    pub group_width: Option<usize>,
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
            probe: false,
            placement: Placement::default(),
            schemes: Schemes::default(),
            single_tables: false,
        }
    }
}

impl Settings {
    /// The vectors that share one bootstrap.
    pub(crate) fn sharing(&self) -> usize {
        if self.packing { 2 } else { 1 }
    }
}
