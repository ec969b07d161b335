//! Jinja as transformers sets it up, within limits, since a client runs what a server wrote.

mod json;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use chrono::{Local, NaiveDateTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use crate::contain::contain;
use crate::{Message, TextError};
use hushloop_base::terminal_excerpt;

/// Limits far above what published templates need. A unit of fuel pays for one instruction or for 64 bytes, so it
/// bounds memory as well as time. Each byte of the messages and variables adds to the fuel and to the output.
const MOST_SOURCE_BYTES: usize = 256 << 10;
const MOST_FUEL: usize = 100_000;
const MOST_OUTPUT_BYTES: usize = 16 << 10;
const MOST_DEPTH: usize = 100;
const MOST_DATE_FORMAT_BYTES: usize = 64;

/// What the engine charges for the bytes that it makes itself.
const BYTES_PER_FUEL: usize = 64;

const NAME: &str = "chat";

/// What a template can read besides the messages: the caller's variables, and one reading of the clock.
#[derive(Clone)]
pub struct Variables {
    values: BTreeMap<String, Value>,
    bytes: usize,
    now: NaiveDateTime,
}

impl Default for Variables {
    fn default() -> Self {
        Self { values: BTreeMap::new(), bytes: 0, now: Local::now().naive_local() }
    }
}

impl Variables {
    /// Sets a variable to the value that `json` spells.
    pub fn set(&mut self, name: &str, json: &str) -> Result<(), TextError> {
        let refuse = |problem| TextError::Variable { name: terminal_excerpt(name), problem };
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !is_name || name == "messages" {
            return Err(refuse("cannot be set. Name one that the template reads, other than messages"));
        }
        let value = serde_json::from_str(json).map_err(|_| {
            refuse("is not JSON. Write a value such as false or 3, and a text in double quotes")
        })?;
        self.values.insert(name.to_owned(), value);
        self.bytes += json.len();
        Ok(())
    }

    /// Whether none is set.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

/// A compiled template with its variables.
pub(crate) struct Program {
    environment: Environment<'static>,
    variable_bytes: usize,
}

impl Program {
    /// `tokens` are the variables that spell special tokens, such as `bos_token`.
    pub fn new(
        source: &str,
        tokens: &BTreeMap<String, String>,
        variables: &Variables,
    ) -> Result<Self, TextError> {
        if source.len() > MOST_SOURCE_BYTES {
            return Err(TextError::Template(format!("it is over {MOST_SOURCE_BYTES} bytes long")));
        }
        let environment = guarded(|| environment(source, tokens, variables))?;
        Ok(Self { environment, variable_bytes: variables.bytes })
    }

    pub fn run(&self, messages: &[Message]) -> Result<String, TextError> {
        let input = self.variable_bytes + messages.iter().map(|message| message.content.len()).sum::<usize>();
        let message =
            |message: &Message| Value::from_pairs([("role", message.role), ("content", message.content)]);
        let context =
            Value::from_pairs([("messages", Value::from(Vec::from_iter(messages.iter().map(message))))]);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some((MOST_FUEL + input) as u64));
        // JSON that is written with indentation grows.
        let mut output = io::Cursor::new(vec![0; MOST_OUTPUT_BYTES + 4 * input].into_boxed_slice());
        guarded(|| environment.get_template(NAME)?.render_captured_to(context, &mut output).map(drop))?;
        Ok(String::from_utf8_lossy(&output.get_ref()[..output.position() as usize]).into_owned())
    }
}

fn guarded<T>(call: impl FnOnce() -> Result<T, Error>) -> Result<T, TextError> {
    let cause = match contain(|| Ok(call())) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if error.kind() == ErrorKind::WriteFailure => {
            format!("it writes over {MOST_OUTPUT_BYTES} bytes")
        }
        Ok(Err(error)) if error.kind() == ErrorKind::OutOfFuel => "it takes too many steps".into(),
        Ok(Err(error)) => terminal_excerpt(&error.to_string()),
        Err(_) => "it cannot be evaluated".into(),
    };
    Err(TextError::Template(cause))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// Python's methods of strings and dictionaries. `format` is the one that does not pay for the text that it makes.
fn python_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    if let ("format", Some(pattern)) = (method, value.as_str()) {
        let is_flat =
            |arg: &Value| matches!(arg.kind(), ValueKind::String | ValueKind::Number | ValueKind::Bool);
        if pattern.split('{').skip(1).any(has_width) || !args.iter().all(is_flat) {
            return Err(invalid("format takes only texts and numbers, in order and with no width"));
        }
        let longest = args.iter().map(|arg| arg.to_string().len()).max().unwrap_or(0);
        let bytes = pattern.len() + pattern.matches('{').count().saturating_mul(longest);
        state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)?;
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args)
}

/// Whether the field that `rest` opens with has a specification, as in `{:>9}`.
fn has_width(rest: &str) -> bool {
    rest.split('}').next().is_some_and(|field| field.contains(':'))
}

fn environment(
    source: &str,
    tokens: &BTreeMap<String, String>,
    variables: &Variables,
) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_recursion_limit(MOST_DEPTH);
    environment.set_unknown_method_callback(python_method);
    environment
        .add_function("raise_exception", |message: String| -> Result<Value, Error> { Err(invalid(message)) });
    let now = variables.now;
    environment.add_function("strftime_now", move |format: &str| {
        let mut text = String::new();
        let is_written =
            format.len() <= MOST_DATE_FORMAT_BYTES && write!(text, "{}", now.format(format)).is_ok();
        if is_written { Ok(text) } else { Err(invalid("a date's format is not understood")) }
    });
    environment.add_filter("tojson", json::tojson);
    // In Python none cannot be iterated, and whatever has a length and items is a sequence.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::Seq | ValueKind::String | ValueKind::Map)
    });

    tokens.iter().for_each(|(name, token)| environment.add_global(name.clone(), token.as_str()));
    environment.add_global("add_generation_prompt", true);
    environment.add_global("tools", ());
    environment.add_global("documents", ());
    variables.values.iter().for_each(|(name, value)| environment.add_global(name.clone(), value.clone()));
    environment.add_template_owned(NAME, without_generation_tags(source))?;
    Ok(environment)
}

/// The tag `generation`, which marks answers for training, writes its body unchanged.
fn without_generation_tags(source: &str) -> String {
    let replace = |rest: &str| {
        let tag = rest.split("%}").next().unwrap_or_default();
        match tag.trim_matches(['-', '+', ' ']) {
            "generation" => rest.replacen("generation", "if true", 1),
            "endgeneration" => rest.replacen("endgeneration", "endif", 1),
            _ => rest.to_owned(),
        }
    };
    source.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}
