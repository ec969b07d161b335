//! Runs a model's Jinja chat template on stand-in messages, to learn its [`Chat`].

use std::collections::BTreeMap;
use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value};

use crate::contain::contain;
use crate::{Chat, Slot, TextError, Turn, terminal_excerpt};

/// Limits far above what published templates need for one turn.
const MOST_SOURCE_BYTES: usize = 256 << 10;
const MOST_INSTRUCTIONS: u64 = 100_000;
const MOST_OUTPUT_BYTES: usize = 16 << 10;
const MOST_DEPTH: usize = 100;

/// Stand-ins that any escaping, change of case or of line ends would alter.
const SYSTEM: &str = "Stand-in \"system\" <&>\n\n'text'\\ é";
const PROMPT: &str = "Stand-in \"prompt\" <&>\n\n'text'\\ é";

impl Chat {
    /// Reduces a template. `tokens` holds the variables that spell special tokens, such as `bos_token`.
    pub fn from_template(source: &str, tokens: &BTreeMap<String, String>) -> Result<Self, TextError> {
        if source.len() > MOST_SOURCE_BYTES {
            return Err(TextError::Template(format!("it is over {MOST_SOURCE_BYTES} bytes long")));
        }
        let reduce = || -> Result<Self, String> {
            let environment = environment(source, tokens).map_err(|error| error.to_string())?;
            let ([prompt], after) = slots(&environment, [("user", PROMPT)])?;
            let plain = Turn { prompt, after };
            // A template may refuse a system message, drop it, or put it after the prompt.
            let with_system = slots(&environment, [("system", SYSTEM), ("user", PROMPT)]).ok();
            let with_system = with_system.map(|([system, prompt], after)| (system, Turn { prompt, after }));
            Ok(Self { plain, with_system })
        };
        let reduced = contain(|| Ok(reduce())).unwrap_or(Err("it cannot be evaluated".into()));
        reduced.map_err(|cause| TextError::Template(terminal_excerpt(&cause)))
    }
}

/// Jinja as transformers sets it up, but with no clock: a template that can do without the date gives the same
/// public prefix every day, and so keeps its calibration.
fn environment<'a>(source: &'a str, tokens: &'a BTreeMap<String, String>) -> Result<Environment<'a>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MOST_INSTRUCTIONS));
    environment.set_recursion_limit(MOST_DEPTH);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    tokens.iter().for_each(|(name, token)| environment.add_global(name.as_str(), token.as_str()));
    environment.add_global("add_generation_prompt", true);
    environment.add_global("tools", ());
    environment.add_global("documents", ());
    environment.add_template_owned("chat", without_generation_tags(source))?;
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

/// The place of each message, and the text after the last.
fn slots<const N: usize>(
    environment: &Environment,
    messages: [(&str, &str); N],
) -> Result<([Slot; N], String), String> {
    const ALTERED: &str = "it does not write the prompt exactly once, with at most its ends trimmed";
    // Bare stand-ins show the fixed text. Padded ones then show what is trimmed.
    let bare = render(environment, messages)?;
    let padded = messages.map(|(_, text)| format!("\t \n{text}\n \t"));
    let whole =
        render(environment, std::array::from_fn::<_, N, _>(|at| (messages[at].0, padded[at].as_str())))?;

    let (mut rest, mut rebuilt, mut slots) = (bare.as_str(), String::new(), Vec::new());
    for ((_, text), padded) in messages.iter().zip(&padded) {
        let (before, after) =
            rest.split_once(text).filter(|_| bare.matches(text).count() == 1).ok_or(ALTERED)?;
        let slot = Slot {
            before: before.to_owned(),
            trim_start: !whole.contains(padded.trim_end()),
            trim_end: !whole.contains(padded.trim_start()),
        };
        rebuilt.extend([before, slot.fit(padded)]);
        slots.push(slot);
        rest = after;
    }
    if rebuilt + rest != whole {
        return Err(ALTERED.into());
    }
    Ok((slots.try_into().expect("each message has a slot"), rest.to_owned()))
}

fn render<const N: usize>(environment: &Environment, messages: [(&str, &str); N]) -> Result<String, String> {
    let message = |(role, content): (&str, &str)| {
        Value::from(BTreeMap::from([("role", Value::from(role)), ("content", Value::from(content))]))
    };
    let context = BTreeMap::from([("messages", Value::from(messages.map(message).to_vec()))]);
    let mut output = io::Cursor::new(vec![0; MOST_OUTPUT_BYTES].into_boxed_slice());
    let outcome =
        environment.get_template("chat").and_then(|chat| chat.render_captured_to(context, &mut output));
    match outcome {
        Ok(_) => Ok(String::from_utf8_lossy(&output.get_ref()[..output.position() as usize]).into_owned()),
        Err(error) if error.kind() == ErrorKind::WriteFailure => {
            Err(format!("it writes over {MOST_OUTPUT_BYTES} bytes"))
        }
        Err(error) if error.kind() == ErrorKind::OutOfFuel => Err("it takes too many steps".into()),
        Err(error) => Err(error.to_string()),
    }
}
