//! Small checkpoints with the quirks of published ones, against what Hugging Face transformers gives.
//!
//! Each folder of `cases` in `HUSHLOOP_SHARED` holds a `case.json` with a command and its expected result.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().unwrap())
}

/// A case that may be refused must give the expected result once its system text is public.
fn check(folder: &Path, case: &Value, system_option: &str) -> Result<(), String> {
    let argument = |word: &str| match word {
        "--system" => system_option.to_owned(),
        _ => word.replace("{dir}", folder.to_str().unwrap()),
    };
    let variables = case["env"].as_object().into_iter().flatten();
    let cache = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_hushloop"))
        .args(texts(&case["args"]).map(argument))
        .envs(variables.map(|(name, value)| (name, value.as_str().unwrap())))
        .env("HUSHLOOP_CACHE", cache.path())
        .output()
        .unwrap();
    let (messages, expected) = (String::from_utf8_lossy(&output.stderr), &case["expect"]);
    if output.status.code().map(i64::from) != expected["exit"].as_i64() {
        let may_refuse =
            system_option == "--system" && texts(&case["or_refusal"]).any(|word| messages.contains(word));
        return if may_refuse { check(folder, case, "--public-system") } else { Err(messages.into()) };
    }
    let mut result: Value = serde_json::from_slice(&output.stdout).unwrap();
    result["ids"] = result["tokens"].as_array().unwrap().iter().map(|token| token["id"].clone()).collect();
    let has_text = expected.get("text").is_none_or(|text| *text == result["text"]);
    if has_text && ["prompt_ids", "ids"].iter().all(|field| result[field] == expected[field]) {
        Ok(())
    } else {
        Err(format!("{result}, not {expected}"))
    }
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn every_case_gives_what_transformers_gives() {
    let shared = env::var_os("HUSHLOOP_SHARED").expect("HUSHLOOP_SHARED names the folder that holds cases/");
    let folders = Vec::from_iter(
        fs::read_dir(Path::new(&shared).join("cases")).unwrap().map(|entry| entry.unwrap().path()),
    );
    assert!(folders.len() >= 11);
    let faults = Vec::from_iter(folders.iter().filter_map(|folder| {
        let case = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        check(folder, &case, "--system").err().map(|fault| format!("{}: {fault}", folder.display()))
    }));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
