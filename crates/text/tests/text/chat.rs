//! A chat's two parts, against the tokens of its whole text.

use hushloop_text::{Chat, Tokenizer};
use serde_json::{Map, Value, json};

#[test]
fn a_tokenizer_that_opens_every_text_with_a_space_gives_the_tokens_of_the_whole() {
    let spellings = ["▁", "[", "]", "\n", "h", "i", "▁h", "▁hi", "hi"].map(String::from);
    let vocabulary: Map<_, _> = spellings.into_iter().zip((0..).map(Value::from)).collect();
    let settings = json!({
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [["▁", "h"], ["▁h", "i"], ["h", "i"]]},
    });
    let tokenizer = Tokenizer::from_json(&settings.to_string()).unwrap();
    for (before, expected) in [("[ ", [7, 0, 2]), ("[\n", [8, 0, 2])] {
        let turn =
            json!({"prompt": {"before": before, "trim_start": false, "trim_end": false}, "after": " ]"});
        let chat: Chat = serde_json::from_value(json!({"plain": turn, "with_system": null})).unwrap();
        let (prefix, prompt) =
            (chat.prefix(&tokenizer, "").unwrap(), chat.prompt(&tokenizer, "", "hi").unwrap());
        assert_eq!(prompt, expected);
        assert_eq!([prefix, prompt].concat(), tokenizer.encode(&format!("{before}hi ]")).unwrap());
    }
}
