//! How text comes in and goes out.

use hushloop_ckks::{Context, SecretKey};
use hushloop_protocol::{EvaluationKeysReader, Reader, RequestReader, ResponseWriter};
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, bundled, column};

#[test]
fn a_prompt_gives_the_same_tokens_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let ids = |more: &[&str], stdin: &[u8]| {
        sandbox.run_with("generate --mode plain -n 1 --json", more, stdin).done().json()["prompt_ids"].take()
    };
    let expected = ids(&["Café:\nwe are"], b"");
    let utf16: Vec<u8> = "\u{feff}Café:\r\nwe are\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in ["Café:\nwe are".as_bytes(), "\u{feff}Café:\r\nwe are\r\n".as_bytes(), &utf16] {
        sandbox.write("prompt.txt", saved);
        assert_eq!(ids(&["-f", "prompt.txt"], b""), expected);
        assert_eq!(ids(&[], saved), expected);
    }
    assert_ne!(ids(&["Café:\nwe are\n"], b""), expected, "an argument is verbatim");
    assert_eq!(ids(&[" "], b"").as_array().unwrap().len(), 1);
}

#[test]
fn generate_stops_at_the_end_token_but_computes_every_step() {
    let sandbox = Sandbox::new();
    let all = sandbox.run("generate --mode plain ROMEO: --json").done().json();
    sandbox.model("brief", |config| config["eos_token_id"] = all["tokens"][0]["id"].clone());
    let ended = sandbox.run("generate -m brief --mode plain ROMEO: --json").done().json();
    assert_eq!((&ended["text"], &ended["tokens"]), (&json!(""), &json!([])));
    assert_eq!([&all["finish_reason"], &ended["finish_reason"]], ["length", "stop"]);
    assert_eq!(ended["steps"].as_array().unwrap().len(), 4);
    let kept = sandbox.run("generate -m brief --mode plain ROMEO: --ignore-eos").done();
    assert_eq!(kept.stdout, format!("{}\n", all["text"].as_str().unwrap()));
    assert!(kept.stderr.contains("length limit, -n 4"), "{kept:?}");
    assert_eq!(sandbox.run("generate -m brief --mode plain ROMEO:").done().stderr, "");
}

#[test]
fn decrypt_never_passes_off_an_unclean_vector_as_sound() {
    let sandbox = Sandbox::with_request();
    let open = |name| Reader::open(&sandbox.path(name)).unwrap();
    let mut job = RequestReader::new(open("request")).unwrap().job().clone();
    let preset = job.stamp.public.preset;
    let context = Context::new(preset);
    let secret = open("keys/secret.key")
        .section(*b"ckkssecr", |section| SecretKey::read_from(&context, section))
        .unwrap();
    let evaluator = EvaluationKeysReader::new(open("keys/eval.keys"))
        .unwrap()
        .load(&context, false, &mut |_| {})
        .unwrap()
        .ckks;
    // Writes the response that has these entries in each token's vector.
    let health = std::cell::Cell::new(1.0);
    let mut respond = |tokens: &[&[(usize, f64)]]| {
        job.new_tokens = tokens.len();
        let mut file = Vec::new();
        let mut writer = ResponseWriter::new(&mut file, &job).unwrap();
        let sketch = job.sketch().unwrap();
        let result = |entries: &&[(usize, f64)]| {
            let mut sums = vec![0.0; sketch.length()];
            for (&(id, share), quarter) in entries.iter().flat_map(|entry| [0, 1, 2, 3].map(|at| (entry, at)))
            {
                let [linear, square] = sketch.weights(quarter, id);
                sums[quarter * sketch.buckets + id % sketch.buckets] +=
                    linear * share + square * share * share;
            }
            let health = vec![health.get() * hushloop_protocol::HEALTH_UNIT; sketch.length()];
            let [health, sums] = [health, sums].map(|part| {
                evaluator.finish(&secret.encrypt(&part.repeat(sketch.steps), 1).expand(&context))
            });
            vec![health.join(&context, &sums)]
        };
        let results = Vec::from_iter(tokens.iter().map(result));
        writer.steps(&context, &Vec::from_iter(results.iter().map(Vec::as_slice))).unwrap();
        writer.finish().unwrap();
        sandbox.write("response", file);
    };
    let tokenizer: Value = serde_json::from_slice(&bundled("tokenizer.json")).unwrap();
    // Byte-level tokens spell the escape character as U+011B.
    let [a, b, escape] =
        ["a", "b", "\u{11b}"].map(|token| tokenizer["model"]["vocab"][token].as_u64().unwrap() as usize);
    let (clean, blend, garbage, end) =
        (&[(a, 1.0)][..], &[(a, 0.3), (b, 0.7)][..], &[(a, 1.0), (b, -0.5)][..], &[(0, 1.0)][..]);

    respond(&[clean, blend, garbage, clean]);
    let run = sandbox.run("decrypt --keys keys response");
    assert_eq!((run.code, run.stdout.as_str()), (Some(3), "ab\n"));
    assert!(
        run.stderr.contains("token 2 is near_tie") && run.stderr.contains("token 3 is out_of_range"),
        "{run:?}"
    );
    assert!(run.stderr.contains("keep this from the server") && !run.stderr.contains("another"), "{run:?}");
    let run = sandbox.run("decrypt --keys keys response --json");
    assert_eq!((run.code, &run.json()["finish_reason"]), (Some(3), &json!("out_of_range")));
    assert_eq!(column(&run.json()["tokens"], "id"), json!([a, b, null]));
    assert_eq!(column(&run.json()["tokens"], "status"), json!(["ok", "near_tie", "out_of_range"]));

    respond(&[blend, clean, clean]);
    let run = sandbox.run("decrypt --keys keys response --json").done();
    assert_eq!(column(&run.json()["tokens"], "status"), json!(["near_tie", "after_tie", "after_tie"]));
    assert!(run.stderr.matches("after_tie").count() == 1 && run.stderr.contains("-n 3"), "{run:?}");

    respond(&[blend, end, garbage]);
    assert_eq!(sandbox.run("decrypt --keys keys response").done().stdout, "b\n");
    let run = sandbox.run("decrypt --keys keys response --ignore-eos");
    assert_eq!((run.code, run.stdout.as_str()), (Some(3), "b<|endoftext|>\n"));

    health.set(3.0);
    respond(&[clean]);
    assert_eq!(sandbox.run("decrypt --keys keys response").code, Some(3), "the alarm alone ends an answer");
    health.set(1.0);

    respond(&[&[(escape, 1.0)], clean]);
    assert_eq!(sandbox.run("decrypt --keys keys response").done().stdout, "\\u{1b}a\n");
    assert_eq!(sandbox.run("decrypt --keys keys response --json").done().json()["text"], "\u{1b}a");

    // Damage in the last token must hold back the first.
    let mut file = sandbox.read("response");
    sandbox.write("short", &file[..file.len() - 100]);
    sandbox.refuses("decrypt --keys keys short", &["truncated"]);
    *file.iter_mut().nth_back(100).unwrap() ^= 1;
    sandbox.write("flipped", file);
    sandbox.refuses("decrypt --keys keys flipped", &["checksum"]);
}

#[test]
fn messages_do_not_pass_on_control_characters() {
    let sandbox = Sandbox::new();
    for line in ["inspect \u{1b}[2J", "generate x -m \u{1b}[2J", "generate x --mode \u{9b}2J"] {
        let run = sandbox.run(line);
        assert!(run.code != Some(0) && !run.stderr.contains(['\u{1b}', '\u{9b}']), "{run:?}");
    }
}
