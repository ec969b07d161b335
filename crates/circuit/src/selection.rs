//! The ways to choose a token under encryption.

/// How the logits become a one-hot vector. A [`Calibration`](crate::Calibration) is made for one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    /// A hot softmax, squared and normalised until it is cold.
    #[default]
    Square,
    /// AR-HE's choice: standardise, shift and cube, until one entry is left.
    CutMax,
}
