//! Large bodies: keys go up by tus, and files come down by ranges. Both go on after a cut.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use hushloop_protocol::{EvaluationKeysReader, Fault, FileError, Reader, Stamp};
use hushloop_server::wire::{TUS_CONTENT, TUS_VERSION, upload_checksum};

use super::RemoteError;
use super::job::checked_id;
use super::link::{Link, Setback, broken, number};
use crate::error::Cause;
use crate::{Error, Event, Stage};

/// A part doubles after each success and halves after each failure, within these sizes.
const LEAST_PART: u64 = 64 << 10;
const FIRST_PART: u64 = 1 << 20;
const MOST_PART: u64 = 16 << 20;

/// A file with no name, for what is on its way to or from the server.
pub(super) fn scratch_file() -> Result<File, FileError> {
    tempfile::tempfile().map_err(scratch_failed)
}

pub(super) fn scratch_failed(error: io::Error) -> FileError {
    Fault::Write(error).of(format!("a temporary file in {}", std::env::temp_dir().display()))
}

impl Link {
    /// Uploads the evaluation keys of `stamp`. No other kind of file leaves this machine.
    pub fn upload(&self, path: &Path, stamp: &Stamp, on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let unreadable = |error| Fault::Read(error).of(path.display());
        let mut file = File::open(path).map_err(unreadable)?;
        let keys = EvaluationKeysReader::new(Reader::new(&file, path.display())?)?;
        keys.stamp().require_same(stamp).map_err(Cause::ForeignRequest)?;
        Reader::open(path)?.verify(&mut Stage::Check.reporter(on_event))?;
        let length = file.metadata().map_err(unreadable)?.len();

        let tus = |method, path: &str| self.request(method, path).set("Tus-Resumable", TUS_VERSION);
        // The key id finds the upload again, even from another process.
        let start = || {
            let request = tus("POST", "/v1/uploads")
                .set("Upload-Length", &length.to_string())
                .set("Idempotency-Key", &stamp.key_id.to_string());
            let response = self.judge(request.send_bytes(&[]))?;
            let id = response
                .header("Location")
                .and_then(|location| checked_id(location.rsplit('/').next()?).ok());
            let place = format!("/v1/uploads/{}", id.ok_or(RemoteError::Foreign)?);
            Ok::<_, Setback>((place, number(&response, "Upload-Offset")?))
        };
        let (mut place, mut offset) = self.persist(on_event, |_, _| start())?;
        if (1..length).contains(&offset) {
            on_event(Event::Notice(&format!(
                "Resuming the upload of the keys at {}%",
                100 * offset / length
            )));
        }

        let (mut size, mut part) = (FIRST_PART, Vec::new());
        while offset < length {
            on_event(Event::Progress { stage: Stage::Upload, share: offset as f64 / length as f64 });
            self.persist(on_event, |failures, _| {
                if failures > 0 {
                    size = (size / 2).max(LEAST_PART);
                    (place, offset) = start()?;
                }
                part.clear();
                file.seek(SeekFrom::Start(offset.min(length))).map_err(unreadable)?;
                if (&file).take(size).read_to_end(&mut part).map_err(unreadable)? == 0 && offset < length {
                    return Err(Fault::Truncated(offset).of(path.display()).into());
                }
                let request = tus("PATCH", &place)
                    .set("Content-Type", TUS_CONTENT)
                    .set("Upload-Offset", &offset.to_string())
                    .set("Upload-Checksum", &upload_checksum(&part));
                self.judge(request.send_bytes(&part))?;
                offset += part.len() as u64;
                size = if failures == 0 { (2 * size).min(MOST_PART) } else { size };
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Downloads at most `most` bytes into a scratch file, and returns that from its start.
    pub fn download(&self, path: &str, most: u64, on_event: &mut dyn FnMut(Event)) -> Result<File, Error> {
        let mut download = Download { file: scratch_file()?, have: 0, tag: None, most };
        let mut furthest = 0;
        // An attempt that gets further than any before it starts the count of failures anew.
        while !self.persist(on_event, |_, on_event| match download.go_on(self, path, on_event) {
            Err(Setback::Passing(_)) if download.have > furthest => {
                furthest = download.have;
                Ok(false)
            }
            other => other.map(|()| true),
        })? {}
        download.file.rewind().map_err(scratch_failed)?;
        Ok(download.file)
    }
}

struct Download {
    file: File,
    have: u64,
    /// The server's name for the version that `file` is the start of.
    tag: Option<String>,
    most: u64,
}

impl Download {
    fn go_on(&mut self, link: &Link, path: &str, on_event: &mut dyn FnMut(Event)) -> Result<(), Setback> {
        let mut request = link.request("GET", path).set("Accept-Encoding", "identity");
        if let Some(tag) = &self.tag {
            request = request.set("Range", &format!("bytes={}-", self.have)).set("If-Range", tag);
        }
        let response = link.judge(request.call())?;
        if response.status() != 206 {
            self.have = 0;
            self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(scratch_failed)?;
        }
        self.tag = response.header("ETag").map(Into::into);
        let length =
            number(&response, "Content-Length").map_or(self.most, |rest| rest.saturating_add(self.have));
        let (mut body, mut buffer) = (response.into_reader(), vec![0; 1 << 16]);
        loop {
            let count = body.read(&mut buffer).map_err(broken)?;
            if count == 0 {
                return Ok(());
            }
            self.have += count as u64;
            if self.have.max(length) > self.most {
                return Err(RemoteError::Foreign.into());
            }
            self.file.write_all(&buffer[..count]).map_err(scratch_failed)?;
            on_event(Event::Progress { stage: Stage::Fetch, share: self.have as f64 / length as f64 });
        }
    }
}

/// A request's body, which reports how much of it has been sent.
pub(super) struct Metered<'a> {
    file: &'a File,
    sent: u64,
    length: u64,
    on_event: &'a mut dyn FnMut(Event),
}

impl<'a> Metered<'a> {
    pub fn new(file: &'a File, length: u64, on_event: &'a mut dyn FnMut(Event)) -> Self {
        Self { file, sent: 0, length, on_event }
    }
}

impl Read for Metered<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(into)?;
        self.sent += count as u64;
        (self.on_event)(Event::Progress {
            stage: Stage::Submission,
            share: self.sent as f64 / self.length as f64,
        });
        Ok(count)
    }
}
