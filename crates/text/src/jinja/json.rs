//! Transformers' `tojson`, which is Python's `json.dumps`. Jinja's own filter escapes HTML.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};

use super::{BYTES_PER_FUEL, MOST_DEPTH, invalid};

const MOST_INDENT: usize = 16;

pub(super) fn tojson(state: &mut State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|width| " ".repeat(width.min(MOST_INDENT)));
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("tojson takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false);
    options.assert_all_used()?;

    let mut text = String::new();
    Style { indent, comma, colon, sort_keys, ensure_ascii }.write(value, 0, &mut |part| {
        state.consume_fuel(1 + (part.len() / BYTES_PER_FUEL) as u64).map(|()| text.push_str(part))
    })?;
    Ok(text)
}

struct Style {
    indent: Option<String>,
    comma: String,
    colon: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

impl Style {
    fn write(
        &self,
        value: &Value,
        depth: usize,
        out: &mut dyn FnMut(&str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (open, close) = match value.kind() {
            ValueKind::None => return out("null"),
            ValueKind::Bool => return out(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => return out(&value.to_string()),
            ValueKind::String => return out(&self.quoted(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable if depth < MOST_DEPTH => ("[", "]"),
            ValueKind::Map if depth < MOST_DEPTH => ("{", "}"),
            _ => return Err(invalid("a value cannot be written as JSON")),
        };
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Box<dyn Iterator<Item = Value>> = Box::new(value.try_iter()?);
        if is_map && self.sort_keys {
            let mut keys = Vec::from_iter(items);
            keys.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
            items = Box::new(keys.into_iter());
        }
        let line = |depth| {
            self.indent.as_ref().map_or(String::new(), |indent| format!("\n{}", indent.repeat(depth)))
        };
        out(open)?;
        let mut is_empty = true;
        for item in items {
            out(if is_empty { "" } else { &self.comma })?;
            out(&line(depth + 1))?;
            is_empty = false;
            if is_map {
                out(&self.quoted(item.as_str().ok_or_else(|| invalid("a key of JSON is not a text"))?))?;
                out(&self.colon)?;
            }
            self.write(&if is_map { value.get_item(&item)? } else { item }, depth + 1, out)?;
        }
        out(&if is_empty { close.into() } else { line(depth) + close })
    }

    fn quoted(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        if self.ensure_ascii { quoted.encode_utf16().map(escape).collect() } else { quoted }
    }
}
