//! Tokenizers, chat templates, prompts and token files.

use std::collections::BTreeMap;

use hushloop_text::{Message, StreamDecoder, Template, Tokenizer, Variables, read_prompt};

use crate::accepted;

pub const TOKENIZER: &str = r#"{"added_tokens":[{"id":0,"content":"<s>","single_word":false,"lstrip":false,
"rstrip":false,"normalized":false,"special":true}],"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false,
"trim_offsets":true},"decoder":{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true},
"model":{"type":"BPE","vocab":{"<s>":0,"a":1,"b":2,"ab":3,"Ġ":4},"merges":["a b"]}}"#;

pub const TEMPLATE: &str = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {% generation %}{{ m.content | trim }}\
    {% endgeneration %}{{ '\n' }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";

pub fn tokenizer_seeds() -> Vec<Vec<u8>> {
    let words = r#"{"model":{"type":"WordLevel","vocab":{"?":0,"ab":1},"unk_token":"?"},
        "normalizer":{"type":"Lowercase"},"pre_tokenizer":{"type":"Whitespace"}}"#;
    vec![TOKENIZER.into(), words.into()]
}

pub fn tokenizer(input: &[u8]) -> bool {
    let Some(tokenizer) =
        str::from_utf8(input).ok().and_then(|json| accepted(Tokenizer::from_manifest(json)))
    else {
        return false;
    };
    for ids in ["ab a b", "é <s>\n"].into_iter().filter_map(|text| accepted(tokenizer.encode(text))) {
        assert!(ids.iter().all(|&id| (id as usize) < tokenizer.id_limit()));
        let mut stream = StreamDecoder::new(&tokenizer);
        ids.iter().for_each(|&id| drop(accepted(stream.push(id))));
        accepted(stream.finish());
    }
    true
}

pub fn template_seeds() -> Vec<Vec<u8>> {
    vec![TEMPLATE.into()]
}

/// The public prefix must not depend on the private messages.
pub fn template(input: &[u8]) -> bool {
    let Ok(source) = String::from_utf8(input.into()) else { return false };
    let template = Template { source, tokens: BTreeMap::from([("bos_token".into(), "<s>".into())]) };
    let (tokenizer, variables) = (Tokenizer::from_json(TOKENIZER).unwrap(), Variables::default());
    let prefix = |content| {
        let messages = [Message { role: "system", content, is_private: true }, Message::user(content)];
        accepted(template.apply(&messages, &variables)).map(|text| accepted(text.public_ids(&tokenizer)))
    };
    prefix("a").zip(prefix(" b ab")).inspect(|(one, other)| assert_eq!(one, other)).is_some()
}

pub fn prompt_seeds() -> Vec<Vec<u8>> {
    let text = "\u{feff}a\r\né\r😀\n\n";
    let wide = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    vec![text.into(), text[3..].into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
}

pub fn prompt(input: &[u8]) -> bool {
    const MOST: usize = 256;
    let Some(text) = accepted(read_prompt(input, MOST)) else { return false };
    let wide = |order: fn([u8; 2]) -> u16| {
        assert!(input.len().is_multiple_of(2));
        String::from_utf16(&input.as_chunks().0.iter().copied().map(order).collect::<Vec<_>>()).unwrap()
    };
    let whole = match input {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(input.into()).unwrap(),
    };
    let lines = whole.strip_prefix('\u{feff}').unwrap_or(&whole).replace("\r\n", "\n").replace('\r', "\n");
    assert!(input.len() <= MOST && text == lines.strip_suffix('\n').unwrap_or(&lines));
    true
}

pub fn token_file_seeds() -> Vec<Vec<u8>> {
    vec!["\u{feff}# clients\r\nprivate-one\r\n\n  private-two ".into()]
}

/// Each line that is no comment and not blank gives one token, and a refusal quotes none.
pub fn token_file(input: &[u8]) -> bool {
    match hushloop_server::read_tokens(input) {
        Ok(tokens) => {
            let words =
                |line: &str| line.split_whitespace().take_while(|word| !word.starts_with('#')).count();
            let text = str::from_utf8(input).unwrap().trim_start_matches('\u{feff}');
            assert!(!tokens.is_empty() && tokens.len() == text.split('\n').map(words).sum::<usize>());
            true
        }
        Err(reason) => {
            assert!(!reason.contains("private"));
            false
        }
    }
}
