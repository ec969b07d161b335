//! A pass of a language model as a graph of slot-wise operations, and the ways in which vectors are packed in slots.
//!
//! A [`Circuit`] writes one [`Graph`] for each [`Pass`]. The planner, the simulator and the encrypted runtime all read
//! that graph, and know nothing else of the model. [`Layout`] describes the packing.
//!
//! This crate knows the depth of its operations, but no levels, keys or checkpoints. It is internal to `hushloop` and
//! has no stable interface.

mod attention;
mod circuit;
mod graph;
mod history;
mod ids;
mod layout;
mod linear;
mod lookup;
mod pass;
mod plaintext;
mod products;
mod shuffle;
mod stage;
mod state;
mod waves;

pub use attention::{Pair, Pairing, Slot};
pub use circuit::{Circuit, ModelShape};
pub use graph::{Candidate, Graph, Node, Op, Source, Value};
pub use history::History;
pub use ids::{COUNTS, ID_STRIDE, LAST_MARK, START_MARK, TokenTable};
pub use layout::{Layout, sum_rotations};
pub use linear::{Direction, LinearMap, Weights};
pub use lookup::{Lookup, Owners, Tabulated};
pub use pass::{Form, Padding, Pass, Product, Tokens};
pub use plaintext::Plaintext;
pub use shuffle::Shuffle;
pub use stage::{Stage, StageKind};
pub use state::{KvTensor, State};
pub use waves::Waves;
