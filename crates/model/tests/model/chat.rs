//! Chat templates, wherever a checkpoint keeps them.

use hushloop_model::Model;
use hushloop_text::{Message, Template, Variables};
use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, assert_refused, load_files};

/// Trims its messages, has a default system message, and uses Python's methods.
const HEADERS: &str = "{{ bos_token }}
{%- if messages[0].role != 'system' %}
    {%- set messages = [{'role': 'system', 'content': 'Be kind.'}] + messages %}
{%- endif %}
{% for message in messages %}
    {% if tools is not none or message.content.startswith('<tool>') %}
        {% continue %}
    {% endif %}
[{{ message['role'].upper() }}]
{% generation %}{{ message.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[ASSISTANT]{% endif %}
";

fn load(extra: &[(&str, String)]) -> Result<Model, hushloop_model::ModelError> {
    let mut files = Checkpoint::new().files();
    let special = |id: u32, content: &str| {
        json!({"id": id, "content": content, "special": true, "single_word": false, "lstrip": false,
            "rstrip": false, "normalized": false})
    };
    let characters = ('\n'..='~').map(String::from);
    let spellings = ["<s>", "</s>", "\n\n"].map(String::from).into_iter().chain(characters);
    let vocabulary: serde_json::Map<_, _> = spellings.zip((0..).map(Value::from)).collect();
    let tokenizer = json!({"added_tokens": [special(0, "<s>"), special(1, "</s>")], "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [["\n", "\n"]]}});
    files.insert("tokenizer.json".into(), tokenizer.to_string().into());
    files.extend(extra.iter().map(|(name, text)| (name.to_string(), text.clone().into())));
    load_files(&files)
}

fn with_template(template: impl Into<Value>) -> Model {
    let settings =
        json!({"chat_template": template.into(), "bos_token": "<s>", "eos_token": {"content": "</s>"}});
    load(&[("tokenizer_config.json", settings.to_string())]).unwrap()
}

fn chat(model: &Model) -> Template {
    model.template().unwrap().unwrap().clone()
}

#[test]
fn a_template_has_an_opening_and_a_tail() {
    let model = with_template(HEADERS);
    let text = |ids: &[u32]| model.tokenizer().decode(ids).unwrap();
    assert_eq!(text(&model.public_prefix().unwrap()), "<s>[SYSTEM]\nBe kind.</s>\n[USER]\n");
    assert_eq!(text(&model.chat_tail()), "</s>\n[ASSISTANT]");
    let turn = chat(&model).apply(&[Message::user("\n Why? ")], &Variables::default()).unwrap();
    assert_eq!(text(&turn.ids(model.tokenizer()).unwrap().1), "]\nWhy?</s>\n[ASSISTANT]");
}

#[test]
fn a_text_is_scored_after_the_start_token_if_the_template_opens_with_the_prompt() {
    assert_eq!(with_template("{{ messages[0].content }}{{ eos_token }}").public_prefix().unwrap(), [0]);
}

#[test]
fn a_template_is_found_in_each_of_its_places() {
    let expected = chat(&with_template(HEADERS));
    let named = json!([{"name": "tools", "template": "no"}, {"name": "default", "template": HEADERS}]);
    assert_eq!(chat(&with_template(named)), expected);
    let apart = load(&[
        ("chat_template.jinja", HEADERS.replace('\n', "\r\n")),
        ("tokenizer_config.json", json!({"chat_template": "older"}).to_string()),
        ("special_tokens_map.json", json!({"bos_token": "<s>", "eos_token": "</s>"}).to_string()),
    ]);
    assert_eq!(chat(&apart.unwrap()), expected);
    assert_eq!(with_template(Value::Null).template().unwrap(), None);
    assert_refused(load(&[("tokenizer_config.json", "{".into())]), &["tokenizer_config.json", "damaged"]);
}

#[test]
fn a_template_that_cannot_be_used_spares_the_model() {
    for template in [json!("{% if %}"), json!([{"name": "tools", "template": "no"}])] {
        let model = with_template(template);
        assert!(model.public_prefix().unwrap_err().to_string().contains("--no-chat-template"));
        assert!(model.chat_tail().is_empty());
    }
}

#[test]
fn the_end_tokens_of_the_generation_settings_replace_the_others() {
    let with_ends =
        |ends: Value| load(&[("generation_config.json", json!({"eos_token_id": ends}).to_string())]);
    assert_eq!(with_ends(json!([9, 1, 9999])).unwrap().config().end_tokens, [1, 9]);
    let [both, one] = [json!([1, 9]), json!(9)].map(|ends| with_ends(ends).unwrap());
    assert!(one.config().end_tokens == [9] && one.digest() == both.digest());
    assert_refused(with_ends(json!("9")), &["generation_config.json", "eos_token_id"]);
}
