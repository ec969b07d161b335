//! AR-HE's optimisations, each of which can be switched off to see what it saves.

/// How a job is planned. None of the choices changes its tokens.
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
}

impl Default for Settings {
    fn default() -> Self {
        Self { dead_work: true, packing: true, cache: true, group_width: None, probe: false }
    }
}
