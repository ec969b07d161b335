//! The layers of a transformer. Each is built once from its weights and calibrated ranges, and then appends its nodes
//! to the graph of every pass.

mod argmax;
mod attention;
mod basis;
mod carrier;
mod cutmax;
mod embedding;
mod head;
mod ids;
mod inverse;
mod last_position;
mod length;
mod marks;
mod mlp;
mod norm;
mod packing;
mod pool;
mod pooled_softmax;
mod projection;
mod sampling;
mod skewed;
mod softmax;
mod source;
mod stream;
mod wave_round;
mod weights;

pub(crate) use self::attention::Attention;
pub(crate) use self::embedding::Embedding;
pub(crate) use self::head::Head;
pub(crate) use self::last_position::last_position;
pub(crate) use self::length::HiddenLength;
pub(crate) use self::mlp::Mlp;
pub(crate) use self::norm::Norm;
pub(crate) use self::packing::PackingLayout;
pub(crate) use self::source::Source;
pub(crate) use self::stream::Stream;
