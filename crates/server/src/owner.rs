//! The client to whom keys and jobs belong.

/// Whose keys and jobs a call sees. It is the client's name in the token file, or else a hash of the token.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Owner(pub String);
