//! The JSON of a job, which released clients and servers must go on understanding.

use hushloop_protocol::wire::{Job, JobStatus};
use serde_json::{Value, json};

const FAILED: &str = concat!(
    r#"{"id":"job_1f","object":"job","status":"failed","key_id":"0a","request_id":null,"#,
    r#""after":null,"cache_bytes":null,"prompt_tokens":3,"#,
    r#""new_tokens":4,"tokens_done":1,"progress":0.25,"seconds_left":null,"waiting_for":null,"queue_position":null,"#,
    r#""seconds_to_start":null,"errors":{"object":"list","data":[{"message":"no memory","type":"server_error","#,
    r#""param":null,"code":"job_failed"}],"has_more":false},"created_at":10,"in_progress_at":11,"#,
    r#""completed_at":null,"failed_at":12,"cancelled_at":null,"expires_at":20}"#
);

fn job_with(pointer: &str, value: Value) -> serde_json::Result<Job> {
    let mut job: Value = serde_json::from_str(FAILED).unwrap();
    *job.pointer_mut(pointer).unwrap() = value;
    serde_json::from_value(job)
}

#[test]
fn a_job_is_written_as_it_was_read() {
    let job: Job = serde_json::from_str(FAILED).unwrap();
    assert_eq!((job.status, job.error.as_deref()), (JobStatus::Failed, Some("no memory")));
    assert_eq!(serde_json::to_string(&job).unwrap(), FAILED);
    assert!(JobStatus::ALL.iter().all(|status| json!(status) == status.name()));
}

#[test]
fn a_job_needs_none_of_its_optional_fields() {
    let mut fields: serde_json::Map<String, Value> = serde_json::from_str(FAILED).unwrap();
    fields.retain(|name, value| !value.is_null() && name != "errors");
    assert_eq!(serde_json::from_value::<Job>(fields.into()).unwrap().error, None);
}

#[test]
fn what_a_server_says_is_bounded_and_safe_to_print() {
    for pointer in ["/key_id", "/request_id", "/after", "/waiting_for", "/errors/data/0/message"] {
        let job = job_with(pointer, json!("\u{1b}[2J\n".repeat(1000))).unwrap();
        let texts = [Some(job.key_id), job.request_id, job.after, job.waiting_for, job.error];
        let is_safe = |text: &String| !text.contains(char::is_control) && text.len() < 2000;
        assert!(texts.iter().flatten().all(is_safe), "{pointer}");
    }
    assert_eq!(job_with("/progress", json!(7)).unwrap().progress, 1.0);
    assert_eq!(job_with("/seconds_left", json!(-1)).unwrap().seconds_left, Some(0.0));
    assert_eq!(job_with("/seconds_to_start", json!(-1)).unwrap().seconds_to_start, Some(0.0));
    assert!(job_with("/id", json!("job_../keys")).is_err() && job_with("/id", json!("label")).is_err());
}
