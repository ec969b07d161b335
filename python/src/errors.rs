//! The exceptions, whose classes are in `hushloop/_errors.py`.

use std::fmt::Display;

use pyo3::prelude::*;

pub fn exception(py: Python, kind: &str, message: impl Display) -> PyErr {
    let made = py
        .import("hushloop._errors")
        .and_then(|errors| errors.call_method1("of_kind", (kind, message.to_string())));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub fn raised(py: Python, error: impl Into<hushloop::Error>) -> PyErr {
    let error = error.into();
    exception(py, error.kind().name(), error)
}

/// For a wrong argument. The message must not quote its value, which may be private.
pub fn misuse(py: Python, message: impl Display) -> PyErr {
    exception(py, "usage", message)
}
