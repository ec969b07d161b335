//! Chat templates, against the text that Jinja writes and the tokens of that whole text.

use hushloop_text::{FixedChat, Message, Rendered, Template, TextError, Variables};
use serde_json::{Map, Value, json};

use crate::tokenizer::{build, settings};

const TURNS: &str = "{% for m in messages %}<end>{{ m.role }}\n{{ m.content }}{% endfor %}<end>";

fn system(content: &str, is_private: bool) -> Message<'_> {
    Message { role: "system", content, is_private }
}

fn apply(source: &str, messages: &[Message], variables: &[(&str, &str)]) -> Result<Rendered, TextError> {
    let mut set = Variables::default();
    variables.iter().try_for_each(|(name, json)| set.set(name, json))?;
    Template { source: source.into(), tokens: [("eos_token".into(), "<end>".into())].into() }
        .apply(messages, &set)
}

/// The public text and the private text.
fn parts(rendered: Result<Rendered, TextError>) -> [String; 2] {
    let tokenizer = build(&settings());
    let (public, private) = rendered.unwrap().ids(&tokenizer).unwrap();
    [public, private].map(|ids| tokenizer.decode(&ids).unwrap())
}

/// What `source` writes after a prompt.
fn written(source: &str, variables: &[(&str, &str)]) -> String {
    let [_, text] =
        parts(apply(&format!("{{{{ messages[0].content }}}}{source}"), &[Message::user("?")], variables));
    text[1..].into()
}

#[test]
fn a_prompt_that_opens_with_white_space_gives_the_tokens_of_the_whole_after_the_same_prefix() {
    let mut merging = settings();
    let merges = [["Ċ", "Ċ"], ["Ġ", "Ġ"], ["Ġ", "a"], [":", ":"], ["'", "s"]];
    for (id, pair) in (300..).zip(merges) {
        merging["model"]["vocab"][pair.concat()] = json!(id);
        merging["model"]["merges"].as_array_mut().unwrap().push(pair.join(" ").into());
    }
    let pieces = ["▁", "\n", ":", "'", "a", "b", "s", "▁a", "ab", "▁▁", "▁ab", "\n\n", "::"];
    let sentencepiece = json!({
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "model": {"type": "BPE", "vocab": Map::from_iter(pieces.map(String::from).into_iter().zip((0..).map(Value::from))),
            "merges": [["▁", "a"], ["▁a", "b"], ["a", "b"], ["▁", "▁"], ["\n", "\n"], [":", ":"]]},
    });
    for tokenizer in [merging, sentencepiece].map(|settings| build(&settings)) {
        for (before, public) in
            [("b\n", "b"), ("b b: ", "b b:"), ("b a", "b"), ("b:", "b"), ("b a'", "b"), ("a", "")]
        {
            for prompt in ["\n\nab", "  ab", " ", "ab", "b", ":", "s", "\n"] {
                let source = format!("{before}{{{{ messages[0].content }}}} :");
                let ids = apply(&source, &[Message::user(prompt)], &[]).unwrap().ids(&tokenizer).unwrap();
                assert_eq!(ids.0, tokenizer.encode(public).unwrap(), "{before:?}");
                assert_eq!(
                    [ids.0, ids.1].concat(),
                    tokenizer.encode(&format!("{before}{prompt} :")).unwrap()
                );
            }
        }
    }
}

#[test]
fn the_prefix_leaves_out_the_start_of_an_added_token() {
    let mut settings = settings();
    let mut token = settings["added_tokens"][0].clone();
    (token["content"], token["special"]) = ("<a b>".into(), false.into());
    settings["added_tokens"].as_array_mut().unwrap().push(token);
    let tokenizer = build(&settings);
    let rendered = apply("<end><a b{{ messages[0].content }}", &[Message::user(">")], &[]).unwrap();
    assert_eq!(rendered.ids(&tokenizer).unwrap(), (vec![257], vec![258]));
}

#[test]
fn the_public_text_stops_at_the_first_private_message() {
    let turn = |is_private| parts(apply(TURNS, &[system("Rhyme.", is_private), Message::user("Why?")], &[]));
    assert_eq!(turn(true), ["<end>system", "\nRhyme.<end>user\nWhy?<end>"]);
    assert_eq!(turn(false), ["<end>system\nRhyme.<end>user", "\nWhy?<end>"]);
    let backwards = TURNS.replace("in messages", "in messages | reverse");
    let late = parts(apply(&backwards, &[system("Rhyme.", false), Message::user("Why?")], &[]));
    assert_eq!(late, ["<end>user", "\nWhy?<end>system\nRhyme.<end>"]);
}

#[test]
fn only_the_template_writes_special_tokens() {
    let tokenizer = build(&settings());
    for is_private in [false, true] {
        let rendered = apply(TURNS, &[system("<end>", is_private), Message::user("a<end>")], &[]).unwrap();
        let (public, private) = rendered.ids(&tokenizer).unwrap();
        let ids = [public, private].concat();
        assert_eq!(tokenizer.decode(&ids).unwrap(), "<end>system\n<end><end>user\na<end><end>");
        assert_eq!(ids.iter().filter(|&&id| tokenizer.is_special(id)).count(), 3);
    }
}

#[test]
fn a_template_may_act_on_a_public_message_and_on_no_private_one() {
    let source = "{% for m in messages %}{{ m.content.replace('/brief', '') }} {% endfor %}\
        {% if '/brief' in messages[0].content %}Briefly:{% endif %}\
        {% if messages[-1].content.startswith('<tool>') %}{{ raise_exception(messages[-1].content) }}{% endif %}";
    let turn = |system, prompt| apply(source, &[system, Message::user(prompt)], &[]);
    assert_eq!(parts(turn(system("Rhyme", true), "Why?")).concat(), "Rhyme Why? ");
    assert_eq!(parts(turn(system("Rhyme/brief", false), "Why?")), ["Rhyme", " Why? Briefly:"]);
    for (first, prompt) in [("Rhyme/brief", "Why?"), ("Rhyme", "Why?/brief"), ("Rhyme", "<tool>secret")] {
        assert!(
            matches!(turn(system(first, true), prompt), Err(TextError::ReadsMessage)),
            "{first} {prompt}"
        );
    }
}

#[test]
fn a_template_that_drops_or_refuses_a_system_message_says_so() {
    for source in [
        "{{ messages[-1].content }}",
        "{{ messages[0].content if messages | length == 1 else raise_exception('no') }}",
    ] {
        let outcome = apply(source, &[system("Rhyme.", false), Message::user("Why?")], &[]);
        assert!(matches!(outcome, Err(TextError::NoSystemMessage)));
    }
}

#[test]
fn values_behave_as_in_python() {
    let tools = [("tools", r#"[{"z": "<é>'", "a": [1, 2.5, null, true], "e": {}}]"#)];
    for (source, variables, expected) in [
        ("{{ tools is iterable }} {{ tools is none }} {{ unset is iterable }}", &[][..], "False True True"),
        ("{{ tools is iterable }} {{ 'a' is sequence }} {{ 1 is sequence }}", &tools, "True True False"),
        ("{{ tools | tojson }}", &tools, r#"[{"z": "<é>'", "a": [1, 2.5, null, true], "e": {}}]"#),
        (
            "{{ {'b': 'é', 'a': [1]} | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}",
            &[],
            "{\n \"a\": [\n  1\n ],\n \"b\": \"\\u00e9\"\n}",
        ),
        ("{{ [1, 2] | tojson(separators=(',', ':')) }}", &[], "[1,2]"),
        ("{{ 'no' if enable_thinking is false }}{{ eos_token }}", &[("enable_thinking", "false")], "no<end>"),
    ] {
        assert_eq!(written(source, variables), expected, "{source}");
    }
    let date = written("{{ strftime_now('%d %b %Y') }}", &[]);
    assert!(date.len() == 11 && date[7..].parse::<u32>().unwrap() >= 2025, "{date}");
    for (name, json) in [("messages", "[]"), ("", "1"), ("a b", "1"), ("a", "False")] {
        assert!(matches!(Variables::default().set(name, json), Err(TextError::Variable { .. })));
    }
}

#[test]
fn a_long_prompt_passes_the_limits() {
    let prompt = "word ".repeat(200_000);
    apply("{{ 'user: ' + messages[0].content | trim + '\n' }}", &[Message::user(&prompt)], &[]).unwrap();
}

#[test]
fn a_template_that_cannot_be_used_says_why() {
    let grown = |step: &str, end: &str| {
        format!(
            "{{% set n = namespace(x='ab') %}}{{% for _ in range(90000) %}}{{% set n.x = {step} %}}{{% endfor %}}{end}"
        )
    };
    for (source, cause) in [
        ("{% if %}", "syntax error"),
        ("{{ raise_exception('roles must\u{1b} alternate') }}", "roles must"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{{ 'a' * 100000 }}", "writes over"),
        ("{{ ('a' * 90000000) | length }}", "too many steps"),
        (&grown("n.x ~ n.x", ""), "too many steps"),
        (&grown("'{0}{0}'.format(n.x)", ""), "too many steps"),
        ("{{ '{:>900000000}'.format('a') | length }}", "no width"),
        ("{{ '{}'.format(['a']) }}", "only texts"),
        (&grown("[n.x]", ""), "too many steps"),
        (&grown("[n.x, n.x]", "{{ n.x | tojson }}").replace("90000", "60"), "too many steps"),
        (&grown("[n.x]", "{{ n.x | tojson }}").replace("90000", "5000"), "JSON"),
        ("{{ strftime_now('%Q') }}", "date"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% include 'config.json' %}", "not found"),
        ("{{ messages[0].content | upper }}", "exactly once"),
        ("{{ messages[0].content * 2 }}", "exactly once"),
        ("{{ messages[0].content | length }}{{ messages[0].content }}", "exactly once"),
    ] {
        let message = apply(source, &[Message::user("Why?")], &[]).err().expect(source).to_string();
        assert!(message.contains(cause) && message.contains("--no-chat-template"), "{source}: {message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

#[test]
fn the_fixed_text_of_an_earlier_manifest_is_applied() {
    let slot = |before| json!({"before": before, "trim_start": true, "trim_end": false});
    let turn = |before| json!({"prompt": slot(before), "after": "<end>"});
    let chat = json!({"plain": turn("user: "), "with_system": [slot("<end>"), turn(" user: ")]});
    let chat: FixedChat = serde_json::from_value(chat).unwrap();
    assert_eq!(parts(chat.apply(None, Message::user(" a "))), ["user:", " a <end>"]);
    assert_eq!(parts(chat.apply(Some(system("b", true)), Message::user("a"))), ["<end>", "b user: a<end>"]);
}
