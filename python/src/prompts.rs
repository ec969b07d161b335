//! A prompt as Python gives one: a string, or a list of messages.

use hushloop::Input;
use hushloop_client::{MessageError, read_messages};
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyString};
use serde_json::Value;

use crate::errors::{exception, misuse, raised};

pub fn prompt(given: &Bound<PyAny>) -> PyResult<Input> {
    let py = given.py();
    if given.is_instance_of::<PyString>() {
        let unpaired =
            |_| exception(py, "prompt", "the prompt has a lone surrogate, so it is not valid Unicode");
        return given.extract().map(Input::Text).map_err(unpaired);
    }
    let list = json_of(given)
        .ok()
        .and_then(|json| serde_json::from_str::<Value>(&json).ok())
        .filter(Value::is_array);
    let list = list.ok_or_else(|| {
        misuse(py, "give a prompt as a string, or as a list of dicts with role and content")
    })?;
    read_messages(&list).map(Input::Messages).map_err(|flaw| match flaw {
        MessageError::NoList => misuse(py, format!("the list holds no messages: {flaw}")),
        _ => raised(py, flaw),
    })
}

pub fn prompts(given: &Bound<PyAny>) -> PyResult<Vec<Input>> {
    let each = given
        .try_iter()
        .ok()
        .filter(|_| !given.is_instance_of::<PyString>() && given.cast::<PyMapping>().is_err());
    each.ok_or_else(|| misuse(given.py(), "give several prompts as a list"))?
        .map(|own| prompt(&own?))
        .collect()
}

pub fn json_of(value: &Bound<PyAny>) -> PyResult<String> {
    value.py().import("json")?.call_method1("dumps", (value,))?.extract()
}
