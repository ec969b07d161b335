//! Chat templates, wherever a checkpoint keeps them.

use hushloop_model::Model;
use hushloop_text::Chat;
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

fn chat(model: &Model) -> Chat {
    model.chat().unwrap().unwrap()
}

#[test]
fn a_template_splits_at_the_prompt() {
    let model = with_template(HEADERS);
    let (chat, tokenizer) = (chat(&model), model.tokenizer());
    let text = |ids: Result<Vec<u32>, _>| tokenizer.decode(&ids.unwrap()).unwrap();
    assert_eq!(text(chat.prefix(tokenizer, "")), "<s>[SYSTEM]\nBe kind.</s>\n[USER]\n");
    assert_eq!(text(chat.prefix(tokenizer, " Rhyme. ")), "<s>[SYSTEM]\nRhyme.</s>\n[USER]\n");
    assert_eq!(text(chat.prompt(tokenizer, "", "\n Why? ")), "Why?</s>\n[ASSISTANT]");
    assert_eq!(model.public_prefix().unwrap(), chat.prefix(tokenizer, "").unwrap());
}

#[test]
fn only_the_template_writes_special_tokens() {
    let model = with_template(HEADERS);
    let (chat, tokenizer) = (chat(&model), model.tokenizer());
    let specials = |ids: Vec<u32>| ids.into_iter().filter(|&id| id < 2).collect::<Vec<_>>();
    assert_eq!(specials(chat.prefix(tokenizer, "a</s><s>").unwrap()), [0, 1]);
    let ids = chat.prompt(tokenizer, "", "a</s><s>").unwrap();
    assert_eq!(tokenizer.decode(&ids).unwrap(), "a</s><s></s>\n[ASSISTANT]");
    assert_eq!(specials(ids), [1]);
}

#[test]
fn a_prompt_is_tokenised_together_with_what_follows_it() {
    let model = with_template("{{ messages[-1].content.lstrip() }}\n{{ eos_token }}");
    let (chat, tokenizer) = (chat(&model), model.tokenizer());
    assert_eq!(chat.prompt(tokenizer, "", " \na\n").unwrap(), [tokenizer.encode("a").unwrap()[0], 2, 1]);
    assert_eq!(
        model.public_prefix().unwrap(),
        [0],
        "a template that opens with the prompt gets the start token"
    );
    assert!(chat.prefix(tokenizer, "dropped").unwrap_err().to_string().contains("--system"));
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
    assert_eq!(with_template(Value::Null).chat().unwrap(), None);
    assert_refused(load(&[("tokenizer_config.json", "{".into())]), &["tokenizer_config.json", "damaged"]);
}

#[test]
fn a_template_that_cannot_be_used_says_why_and_spares_the_model() {
    for (template, cause) in [
        ("{% if %}", "syntax error"),
        ("{{ raise_exception('roles must\u{1b} alternate') }}", "roles must"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{{ 'a' * 100000 }}", "writes over"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% include 'config.json' %}", "not found"),
        ("{{ messages[0].content | upper }}", "exactly once"),
        ("{{ messages[0].content * 2 }}", "exactly once"),
        ("{{ messages[0].content | length }}{{ messages[0].content }}", "exactly once"),
    ] {
        let message = with_template(template).chat().unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("--no-chat-template"), "{message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

#[test]
fn the_end_tokens_of_the_generation_settings_count_too() {
    let with_ends =
        |ends: Value| load(&[("generation_config.json", json!({"eos_token_id": ends}).to_string())]);
    assert_eq!(with_ends(json!([9, 1])).unwrap().config().end_tokens, [1, 9]);
    assert_refused(with_ends(json!(9999)), &["generation_config.json", "eos_token_id"]);
}
