//! The form of a line in the log.

use std::fmt::Display;
use std::time::SystemTime;

use crate::owner::Owner;

/// `text` after the time in UTC and the client that it concerns, if any.
pub(crate) fn line(client: Option<&Owner>, text: impl Display) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    match client {
        Some(Owner(id)) => format!("{time} client={id} {text}"),
        None => format!("{time} {text}"),
    }
}
