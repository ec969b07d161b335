//! What every crate reports in: the error that callers see, the events of a long call, and figures and foreign text
//! as a terminal should show them.
//!
//! It knows nothing of models or cryptography. It is internal to `hushloop` and has no stable interface.

mod error;
mod event;
mod terminal;
mod token;
pub mod units;

pub use error::{Cause, Error, ErrorKind, SystemError};
pub use event::{Event, Stage};
pub use terminal::{terminal_excerpt, terminal_safe};
pub use token::{Status, Token};
