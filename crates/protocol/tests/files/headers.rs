use hushloop_protocol::{
    Fault, FileError, JobHeader, Kind, ManifestHeader, Mismatch, PromptForm, Reader, Writer,
};
use serde_json::{Value, json};

fn job() -> Value {
    let public = json!({
        "preset": "insecure-test", "secure": false, "model_name": "tiny", "model_digest": "ab".repeat(32),
        "vocabulary": 3000, "context": 8,
    });
    json!({ "stamp": { "key_id": "01".repeat(16), "terms": public }, "prefix": [0], "form": "ids",
            "prompt_tokens": 3, "padded": true, "new_tokens": 4, "temperature": 0.5, "batch": [3], "lanes": 1 })
}

fn request(header: &Value) -> Reader<std::io::Cursor<Vec<u8>>> {
    let mut file = Vec::new();
    Writer::new(&mut file, Kind::Request, header).unwrap().finish().unwrap();
    Reader::new(std::io::Cursor::new(file), "request").unwrap()
}

fn job_with(pointer: &str, value: Value) -> Result<JobHeader, FileError> {
    let mut header = job();
    *header.pointer_mut(pointer).unwrap() = value;
    request(&header).header(Kind::Request)
}

#[test]
fn a_header_reads_and_writes_the_same_fields() {
    let read: JobHeader = request(&job()).header(Kind::Request).unwrap();
    assert_eq!(read.ciphertexts_per_token(), 2);
    assert_eq!(serde_json::to_value(read).unwrap(), job());
    assert!(job_with("/prefix", json!([])).unwrap().prefix.is_empty());
}

#[test]
fn impossible_values_are_refused_by_name() {
    let cases = [
        ("/stamp/terms/preset", json!("home-made"), "not one of our presets"),
        ("/stamp/terms/preset", json!({ "log_degree": 10 }), "not one of our presets"),
        ("/stamp/terms/secure", json!(true), "misstates"),
        ("/stamp/terms/model_name", json!("\u{1b}[2J"), "printable"),
        ("/stamp/terms/vocabulary", json!(1u64 << 40), "vocabulary"),
        ("/stamp/terms/context", json!(1u64 << 40), "context"),
        ("/stamp/key_id", json!("xyz"), "hexadecimal"),
        ("/prefix", json!([3000]), "prefix"),
        ("/prompt_tokens", json!(0), "empty prompt"),
        ("/form", json!("words"), "unknown variant"),
        ("/form", json!("one_hots"), "cannot be padded"),
        ("/batch", json!([3, 2]), "one length"),
        ("/batch", json!([2, 2]), "lengths"),
        ("/lanes", json!(null), "no number of lanes"),
        ("/temperature", json!(-0.1), "temperature"),
        ("/temperature", json!(2.5), "temperature"),
        ("/new_tokens", json!(5), "context"),
        ("/new_tokens", json!(u64::MAX), "context"),
    ];
    for (pointer, value, cause) in cases {
        let message = job_with(pointer, value).err().expect(pointer).to_string();
        assert!(message.contains(cause) && !message.contains('\u{1b}'), "{pointer}: {message}");
    }
}

#[test]
fn a_header_that_names_no_form_is_of_one_hot_vectors_and_needs_a_prefix() {
    let mut header = job();
    header.as_object_mut().unwrap().retain(|name, _| name != "form" && name != "padded" && name != "lanes");
    header["batch"] = json!([3, 1]);
    let read: JobHeader = request(&header).header(Kind::Request).unwrap();
    assert!(read.form == PromptForm::OneHots && !read.is_padded);
    assert_eq!(serde_json::to_value(read).unwrap(), header);

    header["prefix"] = json!([]);
    let message = request(&header).header::<JobHeader>(Kind::Request).err().unwrap().to_string();
    assert!(message.contains("needs a public prefix"), "{message}");
}

#[test]
fn an_unknown_field_is_refused() {
    let mut header = job();
    header["top_p"] = json!(0.7);
    let message = request(&header).header::<JobHeader>(Kind::Request).err().unwrap().to_string();
    assert!(message.contains("top_p") && message.contains("upgrade"), "{message}");
}

#[test]
fn the_wrong_kind_is_named() {
    let error = request(&job()).header::<ManifestHeader>(Kind::Manifest).err().unwrap();
    assert!(matches!(error.fault, Fault::WrongKind { found: Kind::Request, expected: Kind::Manifest }));
}

#[test]
fn stamps_differ_by_all_but_the_models_name() {
    let own = job_with("/new_tokens", json!(1)).unwrap().stamp;
    let compare = |pointer, value| own.require_same(&job_with(pointer, value).unwrap().stamp);
    assert!(compare("/stamp/terms/model_name", json!("moved")).is_ok());
    assert!(matches!(compare("/stamp/key_id", json!("02".repeat(16))), Err(Mismatch::Key(..))));
    assert!(matches!(compare("/stamp/terms/model_digest", json!("cd".repeat(32))), Err(Mismatch::Model(..))));
    let longer = job_with("/stamp/terms/context", json!(9)).unwrap().stamp;
    assert!(own.require_same(&longer).is_ok());
    assert!(matches!(own.public.require_same(&longer.public), Err(Mismatch::Context(8, 9))));
    let mut secure = own.clone();
    secure.public.preset = hushloop_params::Preset::secure_default();
    assert!(matches!(own.require_same(&secure), Err(Mismatch::Preset(..))));
}
