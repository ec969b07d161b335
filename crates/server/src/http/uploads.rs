//! Evaluation keys and requests arrive by tus 1.0, with its creation, checksum, expiration and termination extensions.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hushloop_protocol::Kind;
use hushloop_protocol::wire::{TUS_CONTENT, TUS_VERSION};

use super::checksum::Checksum;
use super::part::Part;
use super::{Call, Refusal, Reply};
use crate::shared::Shared;
use crate::store::Upload;
use crate::traffic::Hold;

const MAX_METADATA_BYTES: usize = 4096;

pub(super) async fn with_version(mut response: Response) -> Response {
    response.headers_mut().insert("tus-resumable", HeaderValue::from_static(TUS_VERSION));
    response
}

pub(super) async fn describe(State(shared): State<Arc<Shared>>) -> Response {
    let headers = [
        ("tus-version", TUS_VERSION.into()),
        ("tus-extension", "creation,checksum,expiration,termination".into()),
        ("tus-checksum-algorithm", Checksum::ALGORITHMS.into()),
        ("tus-max-size", shared.offer.key_bytes.end().to_string()),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

pub(super) fn create(call: &mut Call) -> Reply {
    let (length, sizes) = (length(call)?, &call.shared.offer.key_bytes);
    if length > *sizes.end() {
        return Err(Refusal::too_large("a file of evaluation keys", *sizes.end()).about("Upload-Length"));
    }
    // A secret key is far smaller, so it is refused before a byte of it is sent.
    if length < *sizes.start() {
        let message = format!(
            "evaluation keys for this server take at least {} bytes. Upload the eval.keys made from its \
             manifest, and never a secret key",
            sizes.start()
        );
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "too_small", message).about("Upload-Length"));
    }
    start(call, Kind::EvaluationKeys, length)
}

/// That of the upload which `call` asks for.
pub(super) fn length(call: &Call) -> Result<u64, Refusal> {
    require_version(call)?;
    call.required_number("Upload-Length")
}

pub(super) fn start(call: &Call, kind: Kind, length: u64) -> Reply {
    let metadata = call.header("Upload-Metadata")?.filter(|text| !text.is_empty());
    if metadata.is_some_and(|text| text.len() > MAX_METADATA_BYTES) {
        return Err(Refusal::bad_header("Upload-Metadata", format!("at most {MAX_METADATA_BYTES} bytes")));
    }
    let upload =
        call.shared.store.start_upload(&call.owner, kind, length, metadata, call.idempotency_key()?)?;
    let location = [("location", format!("/v1/uploads/{}", upload.id))];
    Ok((StatusCode::CREATED, location, state(call, &upload)).into_response())
}

pub(super) fn offset(call: &mut Call) -> Reply {
    let (upload, _hold) = held(call)?;
    let length = [("upload-length", upload.length.to_string())];
    let metadata = AppendHeaders(upload.metadata.clone().map(|text| ("upload-metadata", text)));
    Ok(([("cache-control", "no-store")], length, metadata, state(call, &upload)).into_response())
}

pub(super) fn terminate(call: &mut Call) -> Reply {
    let (upload, _hold) = held(call)?;
    call.shared.store.delete_upload(&call.owner, &upload.id)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) fn append(call: &mut Call) -> Reply {
    let _transfer = call.transfer()?;
    let (upload, hold) = held(call)?;
    call.require_content(TUS_CONTENT)?;
    if call.required_number("Upload-Offset")? != upload.received {
        let message = format!("the upload has {} bytes. Go on from there", upload.received);
        return Err(Refusal::conflict("offset_mismatch", message).about("Upload-Offset"));
    }
    let (announced, left) = (call.number("Content-Length")?, upload.length - upload.received);
    if announced.is_some_and(|bytes| bytes > left) {
        return Err(Refusal::too_large("the rest of this upload", left));
    }
    let checksum = call.header("Upload-Checksum")?.map(|text| {
        let expected = || format!("one of {}, a space and a digest in base64", Checksum::ALGORITHMS);
        Checksum::parse(text).ok_or_else(|| Refusal::bad_header("Upload-Checksum", expected()))
    });
    let checksum = checksum.transpose()?;
    if left > 0 {
        call.shared.store.require_space(announced.unwrap_or(left))?;
        let mut part = Part::open(call, &upload, checksum)?;
        let outcome = part.receive(call, &hold).and_then(|arrival| part.settle(call, arrival));
        outcome.map_err(|loss| loss.suffer(call, &upload))?;
    }
    Ok((StatusCode::NO_CONTENT, state(call, &find(call)?)).into_response())
}

fn require_version(call: &Call) -> Result<(), Refusal> {
    if call.header("Tus-Resumable")? == Some(TUS_VERSION) {
        return Ok(());
    }
    let message = format!("uploads use the tus protocol. Send Tus-Resumable: {TUS_VERSION}");
    Err(Refusal::new(StatusCode::PRECONDITION_FAILED, "tus_version", message)
        .about("Tus-Resumable")
        .with_header(HeaderName::from_static("tus-version"), HeaderValue::from_static(TUS_VERSION)))
}

fn find(call: &Call) -> Result<Upload, Refusal> {
    call.shared.store.upload(&call.owner, call.id())?.ok_or_else(|| Refusal::not_found("upload"))
}

/// The caller's upload, once no other request is changing it.
fn held(call: &Call) -> Result<(Upload, Hold), Refusal> {
    require_version(call)?;
    let hold = call.hold(&find(call)?.id)?;
    Ok((find(call)?, hold))
}

fn state(call: &Call, upload: &Upload) -> [(&'static str, String); 2] {
    let used = SystemTime::UNIX_EPOCH + Duration::from_secs(upload.used_at.unsigned_abs());
    let expires = httpdate::fmt_http_date(used + call.shared.limits.keep_upload());
    [("upload-offset", upload.received.to_string()), ("upload-expires", expires)]
}
