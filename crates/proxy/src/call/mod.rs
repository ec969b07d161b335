//! From the body of a call to the question that it asks.

mod parameters;

use std::iter;

use axum::http::StatusCode;
use hushloop_client::{Input, Message, Role, read_messages};
use hushloop_protocol::{MAX_BATCH, MAX_TEMPERATURE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::parameters::Parameters;
use crate::refusal::Refusal;
use crate::shared::{Settings, Shared};
use crate::{Encoded, Question, lengths};

/// Enough for any client, and few enough to search for after every token.
const MOST_STOPS: usize = 64;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Endpoint {
    #[serde(rename = "/v1/completions")]
    Completions,
    #[serde(rename = "/v1/chat/completions")]
    Chat,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Texts {
    fn list(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

/// A call that has been checked.
pub struct Call {
    pub endpoint: Endpoint,
    pub question: Question,
    pub encoded: Encoded,
    /// The answers to each prompt. The question repeats the prompt as often.
    pub copies: usize,
    pub stops: Vec<String>,
    pub echo: bool,
    pub stream: bool,
    pub include_usage: bool,
}

impl Call {
    pub fn read(
        endpoint: Endpoint,
        mut given: Parameters,
        settings: Settings,
        shared: &Shared,
    ) -> Result<Self, Refusal> {
        if let Some(model) = given.take::<String>("model", "a name", |_| true)? {
            require_model(&model, shared)?;
        }
        let (prompts, system) = match endpoint {
            Endpoint::Completions => (prompts(&mut given)?, String::new()),
            Endpoint::Chat => chat(&mut given, shared).map(|(input, system)| (vec![input], system))?,
        };
        let most = MAX_BATCH / prompts.len();
        let copies = given.take("n", &format!("from 1 to {most}"), |n| (1..=most).contains(n))?.unwrap_or(1);
        let temperature =
            given.take("temperature", "from 0 to 2", |t| (0.0..=MAX_TEMPERATURE).contains(t))?.unwrap_or(0.0);
        let seed =
            given.take("seed", "a whole number of 64 bits", |seed: &Value| seed.is_i64() || seed.is_u64())?;
        let seed = seed.and_then(|seed| seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned)));
        let expected = format!("a string, or a list of up to {MOST_STOPS}");
        let stops = given.take("stop", &expected, |stops: &Texts| stops.list().len() <= MOST_STOPS)?;
        let stops =
            Vec::from_iter(stops.iter().flat_map(Texts::list).filter(|stop| !stop.is_empty()).cloned());
        let (tokens, stream) = (tokens(&mut given)?.unwrap_or(settings.tokens), given.flag("stream")?);
        let echo = endpoint == Endpoint::Completions && given.flag("echo")?;
        let include_usage = include_usage(&mut given)?;
        given.finish(|name, value| asks_nothing(name, value) || name == "best_of" && *value == copies)?;

        // A cache would hold what follows a stop, and a last message of the assistant is no whole turn.
        let is_turn =
            matches!(&prompts[..], [Input::Messages(list)] if list[list.len() - 1].role != Role::Assistant);
        let mut question = Question {
            inputs: prompts.into_iter().flat_map(|prompt| iter::repeat_n(prompt, copies)).collect(),
            system,
            tokens,
            temperature,
            seed: seed.filter(|_| temperature > 0.0),
            keep: settings.keep && is_turn && copies == 1 && stops.is_empty(),
            padded: None,
        };
        let source = if endpoint == Endpoint::Chat { "messages" } else { "prompt" };
        let source = if tokens < shared.upstream.manifest().public.context { source } else { "max_tokens" };
        let refused = |error| Refusal::from(error).about(source);
        let mut encoded = shared.upstream.encode(&question).map_err(refused)?;
        question.padded = lengths::padded(shared, &question, &encoded).map_err(refused)?;
        encoded.padded = question.padded.unwrap_or(encoded.padded);
        Ok(Self { endpoint, question, encoded, copies, stops, echo, stream, include_usage })
    }

    /// Each prompt counts once, and without its padding.
    pub fn prompt_tokens(&self) -> usize {
        self.encoded
            .private
            .iter()
            .step_by(self.copies)
            .map(|own| self.encoded.prefix.len() + own.len())
            .sum()
    }
}

pub fn require_model(name: &str, shared: &Shared) -> Result<(), Refusal> {
    let served = &shared.upstream.manifest().public.model_name;
    let message = format!("`model` names no model that the server runs. It runs {}", json!(served));
    if name == served {
        Ok(())
    } else {
        Err(Refusal::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model"))
    }
}

fn prompts(given: &mut Parameters) -> Result<Vec<Input>, Refusal> {
    let expected = format!("a string, or a list of up to {MAX_BATCH} strings");
    let texts =
        given.require("prompt", &expected, |texts: &Texts| (1..=MAX_BATCH).contains(&texts.list().len()))?;
    Ok(texts.list().iter().cloned().map(Input::Text).collect())
}

/// The input, and the system text before it. A model without a chat template reads one question as `generate` gives it one.
fn chat(given: &mut Parameters, shared: &Shared) -> Result<(Input, String), Refusal> {
    let list = given.require("messages", "a list of messages", Value::is_array)?;
    let mut messages =
        read_messages(&list).map_err(|flaw| Refusal::invalid("messages", format!("is refused: {flaw}")))?;
    // OpenAI's newer name for the system role is unknown to most templates.
    messages.iter_mut().filter(|own| own.role == Role::Developer).for_each(|own| own.role = Role::System);
    let manifest = shared.upstream.manifest();
    match &messages[..] {
        _ if manifest.template.is_some() || manifest.chat.is_some() => {
            Ok((Input::Messages(messages), String::new()))
        }
        [Message { role: Role::User, content, .. }] => Ok((Input::Text(content.clone()), String::new())),
        [system @ Message { role: Role::System, .. }, Message { role: Role::User, content, .. }] => {
            Ok((Input::Text(content.clone()), system.content.clone()))
        }
        _ => Err(Refusal::invalid(
            "messages",
            "can be only one message of the user, or that after one of the system, because the model has no chat template. \
             Give other text to /v1/completions",
        )),
    }
}

fn tokens(given: &mut Parameters) -> Result<Option<usize>, Refusal> {
    let mut count = |name| given.take::<usize>(name, "a whole number above 0", |&count| count > 0);
    match (count("max_tokens")?, count("max_completion_tokens")?) {
        (Some(old), Some(new)) if old != new => {
            Err(Refusal::invalid("max_tokens", "differs from `max_completion_tokens`. Give one of them"))
        }
        (old, new) => Ok(old.or(new)),
    }
}

fn include_usage(given: &mut Parameters) -> Result<bool, Refusal> {
    let mut options =
        Parameters::new(given.take("stream_options", "an object", Value::is_object)?.unwrap_or(json!({})))?;
    let is_wanted = options.flag("include_usage")?;
    options.finish(|name, value| name == "include_obfuscation" && *value == false).map(|()| is_wanted)
}

/// Whether this value of a parameter asks for just what is done without it. Many clients send their defaults.
fn asks_nothing(name: &str, value: &Value) -> bool {
    match name {
        "top_p" => *value == 1.0,
        "frequency_penalty" | "presence_penalty" | "top_logprobs" => *value == 0.0,
        "logprobs" | "store" => *value == false,
        "logit_bias" | "metadata" => *value == json!({}),
        "tools" | "functions" => *value == json!([]),
        "tool_choice" | "function_call" => *value == "none" || *value == "auto",
        "parallel_tool_calls" => value.is_boolean(),
        "response_format" => *value == json!({ "type": "text" }),
        "modalities" => *value == json!(["text"]),
        "service_tier" => *value == "auto" || *value == "default",
        "suffix" => *value == "",
        // These name the caller to a provider, and change no answer. They stay on this machine.
        "user" | "safety_identifier" | "prompt_cache_key" => value.is_string(),
        _ => false,
    }
}
