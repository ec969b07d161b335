//! Evaluation keys arrive by tus 1.0, with its creation, checksum, expiration and termination extensions.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hushloop_protocol::{BLOCK_BYTES, EvaluationKeysReader, Fault, FileError, Kind, Reader};

use super::traffic::Hold;
use super::{Call, Refusal, Reply};
use crate::service::Shared;
use crate::store::Upload;
use crate::wire::{Checksum, TUS_CONTENT, TUS_VERSION};

const NAME: &str = "the upload";
const MAX_METADATA_BYTES: usize = 4096;
/// A long part without a checksum is recorded this often, so that a crash loses no more of it.
const RECORD_BYTES: u64 = 64 << 20;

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
    require_version(call)?;
    let (length, sizes) = (call.required_number("Upload-Length")?, &call.shared.offer.key_bytes);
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
    let metadata = call.header("Upload-Metadata")?.filter(|text| !text.is_empty());
    if metadata.is_some_and(|text| text.len() > MAX_METADATA_BYTES) {
        return Err(Refusal::bad_header("Upload-Metadata", format!("at most {MAX_METADATA_BYTES} bytes")));
    }
    let upload = call.shared.store.start_upload(&call.owner, length, metadata, call.idempotency_key()?)?;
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
    let _transfer = call.shared.traffic.transfer(&call.owner)?;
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
        match part.receive(call, &hold).and_then(|arrival| part.settle(call, arrival)) {
            Ok(()) => {}
            Err(Loss::Part(refusal)) => return Err(refusal),
            Err(Loss::Upload(refusal)) => {
                call.shared.store.delete_upload(&call.owner, &upload.id)?;
                return Err(refusal);
            }
        }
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
    let hold = call.shared.traffic.hold(&find(call)?.id)?;
    Ok((find(call)?, hold))
}

fn state(call: &Call, upload: &Upload) -> [(&'static str, String); 2] {
    let used = SystemTime::UNIX_EPOCH + Duration::from_secs(upload.used_at.unsigned_abs());
    let expires = httpdate::fmt_http_date(used + call.shared.limits.keep_upload());
    [("upload-offset", upload.received.to_string()), ("upload-expires", expires)]
}

/// What a refusal costs.
enum Loss {
    /// The upload can go on from its recorded offset.
    Part(Refusal),
    /// The file can never be accepted.
    Upload(Refusal),
}

impl<E: Into<Refusal>> From<E> for Loss {
    fn from(error: E) -> Self {
        Self::Part(error.into())
    }
}

impl Loss {
    /// A fault in the content dooms the upload, but one of the server's does not.
    fn of_content(error: impl Into<Refusal>) -> Self {
        let refusal = error.into();
        if refusal.cause().is_some() { Self::Part(refusal) } else { Self::Upload(refusal) }
    }
}

/// The bytes of one request, on their way to the end of the upload's file.
struct Part<'a> {
    upload: &'a Upload,
    file: File,
    end: u64,
    checksum: Option<Checksum>,
    /// The file's first bytes, until they show its kind.
    start: Vec<u8>,
}

impl<'a> Part<'a> {
    fn open(call: &Call, upload: &'a Upload, checksum: Option<Checksum>) -> io::Result<Self> {
        let mut file =
            File::options().read(true).write(true).open(call.shared.store.upload_file(&upload.id))?;
        // Whatever lies beyond the recorded offset was never vouched for.
        file.set_len(upload.received.min(file.metadata()?.len()))?;
        let mut start = Vec::new();
        (&mut file).take(Kind::CLAIM_BYTES as u64).read_to_end(&mut start)?;
        file.seek(SeekFrom::Start(upload.received))?;
        Ok(Self { upload, file, end: upload.received, checksum, start })
    }

    /// Writes the body. The inner result says whether all of it arrived.
    fn receive(&mut self, call: &mut Call, hold: &Hold) -> Result<Result<(), Refusal>, Loss> {
        let mut recorded = self.end;
        loop {
            let bytes = match call.body.next(|| hold.is_wanted()) {
                Ok(Some(bytes)) => bytes,
                ended => return Ok(ended.map(drop)),
            };
            if bytes.len() as u64 > self.upload.length - self.end {
                return Err(Refusal::too_large("this upload", self.upload.length).into());
            }
            self.check_kind(&bytes)?;
            self.file.write_all(&bytes)?;
            self.end += bytes.len() as u64;
            match &mut self.checksum {
                Some(checksum) => checksum.update(&bytes),
                None if self.end - recorded >= RECORD_BYTES && self.end < self.upload.length => {
                    self.record(call)?;
                    recorded = self.end;
                }
                None => {}
            }
        }
    }

    /// Comes before the write, so that no byte of a secret reaches the disk.
    fn check_kind(&mut self, bytes: &[u8]) -> Result<(), Loss> {
        self.start.extend(bytes.iter().take(Kind::CLAIM_BYTES - self.start.len()));
        let fault = match Kind::claimed_by(&self.start) {
            Some(Kind::EvaluationKeys) => return Ok(()),
            None if self.start.len() < Kind::CLAIM_BYTES => return Ok(()),
            Some(found) => Fault::WrongKind { found, expected: Kind::EvaluationKeys },
            None => Fault::Foreign,
        };
        Err(Loss::of_content(fault.of(NAME)))
    }

    /// Keeps what can be trusted, and stores the keys if they are complete.
    fn settle(&mut self, call: &Call, arrival: Result<(), Refusal>) -> Result<(), Loss> {
        match (self.checksum.take().map(Checksum::matches), arrival) {
            (Some(false), Err(refusal)) => Err(refusal.into()),
            (Some(false), Ok(())) => {
                let status = StatusCode::from_u16(460).expect("tus's status for this is valid");
                let message = "this part does not match its checksum. Send it again";
                Err(Refusal::new(status, "checksum_mismatch", message).about("Upload-Checksum").into())
            }
            _ if self.end == self.upload.length => self.finish(call),
            (_, arrival) => {
                // The header lies within two blocks. Keys for another model need not be sent in full.
                if self.upload.received < 2 * BLOCK_BYTES as u64 {
                    self.check_header(call)?;
                }
                self.record(call)?;
                Ok(arrival?)
            }
        }
    }

    fn record(&self, call: &Call) -> Result<(), Loss> {
        self.file.sync_data()?;
        Ok(call.shared.store.advance_upload(&self.upload.id, self.end)?)
    }

    fn check_header(&mut self, call: &Call) -> Result<(), Loss> {
        self.file.rewind()?;
        match Reader::new(&self.file, NAME).and_then(EvaluationKeysReader::new) {
            Ok(keys) => keys.stamp().terms.require_same(&call.shared.offer.terms).map_err(Loss::of_content),
            Err(FileError { fault: Fault::Truncated(_), .. }) => Ok(()),
            Err(error) => Err(Loss::of_content(error)),
        }
    }

    fn finish(&mut self, call: &Call) -> Result<(), Loss> {
        self.check_header(call)?;
        self.file.rewind()?;
        let keys =
            Reader::new(&self.file, NAME).and_then(EvaluationKeysReader::new).map_err(Loss::of_content)?;
        let key_id = keys.stamp().key_id.to_string();
        keys.check(&call.shared.offer.context).map_err(Loss::of_content)?;
        self.file.rewind()?;
        let digest = blake3::Hasher::new().update_reader(&self.file)?.finalize().to_hex();
        self.file.sync_all()?;
        call.shared.store.finish_upload(&call.owner, self.upload, &digest, &key_id).map_err(Loss::of_content)
    }
}
