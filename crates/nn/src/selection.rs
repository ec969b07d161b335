//! The choice between the methods of encrypted argmax.

/// How the next token is chosen under encryption. Both ways give the best token, or report a near tie.
// The variants' numbers are part of a cached calibration's name, so their order must stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// A hot softmax, squared and normalised until it is cold.
    #[default]
    Square,
    /// CutMax: the logits are standardised, shifted and cubed until one is left. It takes more bootstraps.
    CutMax,
}
