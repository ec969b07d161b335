//! One part of an upload, from the network to the disk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use axum::http::StatusCode;
use hushloop_protocol::{BLOCK_BYTES, EvaluationKeysReader, Fault, FileError, Kind, Reader, RequestReader};

use super::checksum::Checksum;
use super::{Call, Refusal, jobs};
use crate::store::{NewJob, Upload};
use crate::traffic::Hold;

const NAME: &str = "the upload";
/// A long part without a checksum is recorded this often, so that a crash loses no more of it.
const RECORD_BYTES: u64 = 64 << 20;

/// What a refusal costs.
pub(super) enum Loss {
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
    pub fn of_content(error: impl Into<Refusal>) -> Self {
        let refusal = error.into();
        if refusal.cause().is_some() { Self::Part(refusal) } else { Self::Upload(refusal) }
    }

    /// Drops the upload if it is doomed, and gives the answer for its client.
    pub fn suffer(self, call: &Call, upload: &Upload) -> Refusal {
        match self {
            Self::Part(refusal) => refusal,
            Self::Upload(refusal) => {
                call.shared.store.delete_upload(&call.owner, &upload.id).map_or_else(Into::into, |()| refusal)
            }
        }
    }
}

/// The bytes of one request, on their way to the end of the upload's file.
pub(super) struct Part<'a> {
    upload: &'a Upload,
    file: File,
    end: u64,
    checksum: Option<Checksum>,
    /// The file's first bytes, until they show its kind.
    start: Vec<u8>,
}

impl<'a> Part<'a> {
    pub fn open(call: &Call, upload: &'a Upload, checksum: Option<Checksum>) -> io::Result<Self> {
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
    pub fn receive(&mut self, call: &mut Call, hold: &Hold) -> Result<Result<(), Refusal>, Loss> {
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
        let expected = self.upload.kind();
        let fault = match Kind::claimed_by(&self.start) {
            Some(found) if found == expected => return Ok(()),
            None if self.start.len() < Kind::CLAIM_BYTES => return Ok(()),
            Some(found) => Fault::WrongKind { found, expected },
            None => Fault::Foreign,
        };
        Err(Loss::of_content(fault.of(NAME)))
    }

    /// Keeps what can be trusted, and stores the keys if they are complete.
    pub fn settle(&mut self, call: &Call, arrival: Result<(), Refusal>) -> Result<(), Loss> {
        match (self.checksum.take().map(Checksum::matches), arrival) {
            (Some(false), Err(refusal)) => Err(refusal.into()),
            (Some(false), Ok(())) => {
                let status = StatusCode::from_u16(460).expect("tus's status for this is valid");
                let message = "this part does not match its checksum. Send it again";
                Err(Refusal::new(status, "checksum_mismatch", message).about("Upload-Checksum").into())
            }
            _ if self.end == self.upload.length && self.upload.kind() == Kind::EvaluationKeys => {
                self.finish(call)
            }
            (_, arrival) => {
                // The header lies within two blocks. A file that will be refused need not be sent in full.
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
        let offer = &call.shared.offer;
        let verdict = |file| match self.upload.kind() {
            Kind::Request => RequestReader::new(file).map(|request| {
                jobs::require_offered(offer, request.job())?;
                let job = NewJob::new("", &call.owner, request.job());
                Ok::<_, Refusal>(call.shared.store.foresee(&job)?)
            }),
            _ => EvaluationKeysReader::new(file)
                .map(|keys| Ok(keys.stamp().public.require_suited(&offer.public)?)),
        };
        match Reader::new(&self.file, NAME).and_then(verdict) {
            Ok(verdict) => verdict.map_err(Loss::of_content),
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
        let context = call.shared.offer.context(&keys.stamp().public);
        keys.check(context).map_err(Loss::of_content)?;
        self.file.rewind()?;
        let digest = blake3::Hasher::new().update_reader(&self.file)?.finalize().to_hex();
        self.file.sync_all()?;
        call.shared.store.finish_upload(&call.owner, self.upload, &digest, &key_id).map_err(Loss::of_content)
    }
}
