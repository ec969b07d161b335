//! Large bodies: files go up by tus, and come down by ranges. Both go on after a cut.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use hushloop_base::{Error, Event, Stage};
use hushloop_protocol::wire::{TUS_CONTENT, is_id, upload_checksum};
use hushloop_protocol::{EvaluationKeysReader, Fault, FileError, Hex, Reader, Stamp};

use crate::link::{Link, Setback, broken, number};
use crate::{RemoteError, is_refusal};

/// A part doubles after each success and halves after each failure, within these sizes. The first is what nginx takes
/// by default.
const LEAST_PART: u64 = 64 << 10;
const FIRST_PART: u64 = 1 << 20;
const MOST_PART: u64 = 16 << 20;

/// A file with no name, for what is on its way to or from the server.
pub fn scratch_file() -> Result<File, FileError> {
    tempfile::tempfile().map_err(scratch_failed)
}

/// Attributes an error to the writing of such a file.
pub fn scratch_failed(error: io::Error) -> FileError {
    Fault::Write(error).of(scratch_name())
}

/// What messages call such a file.
pub fn scratch_name() -> String {
    format!("a temporary file in {}", std::env::temp_dir().display())
}

/// A file to upload.
pub struct Parcel {
    /// Its content.
    pub file: File,
    /// What messages call it.
    pub name: String,
    /// Its size in bytes.
    pub length: u64,
    /// Where its upload is created.
    pub route: &'static str,
    /// Finds the upload again after a failure.
    pub idempotency_key: String,
    /// The stage under which its progress is reported.
    pub stage: Stage,
}

impl Link {
    /// Uploads the evaluation keys of `stamp`, which have been checked, and no other file that may have their name.
    pub fn upload_keys(
        &self,
        path: &Path,
        stamp: &Stamp,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let name = path.display().to_string();
        let unreadable = |error| Fault::Read(error).of(&name);
        let mut file = File::open(path).map_err(unreadable)?;
        let keys = EvaluationKeysReader::new(Reader::new(&file, &name)?)?;
        keys.stamp().require_same(stamp).map_err(RemoteError::ForeignKeys)?;

        // A file ends with a hash of all of it. So another process finds the upload again, and keys that were
        // made anew are never joined to a part of the old ones.
        let mut end = [0; 16];
        let length = file.seek(SeekFrom::End(-16)).map_err(unreadable)? + 16;
        file.read_exact(&mut end).map_err(unreadable)?;
        let idempotency_key = format!("{}-{}", stamp.key_id, Hex(end));
        let parcel =
            Parcel { file, name, length, route: "/v1/uploads", idempotency_key, stage: Stage::Upload };
        match self.upload(parcel, on_event) {
            // Another copy of the key folder was quicker, with keys that it had made from the same secret.
            Err(error) if !is_refusal(&error, "key_id_taken") => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the upload's id.
    pub fn upload(&self, parcel: Parcel, on_event: &mut dyn FnMut(Event)) -> Result<String, Error> {
        let Parcel { mut file, name, length, route, idempotency_key, stage } = parcel;
        let unreadable = |error| Fault::Read(error).of(&name);
        let start = || {
            let request = (self.tus("POST", route))
                .set("Upload-Length", &length.to_string())
                .set("Idempotency-Key", &idempotency_key);
            let response = self.judge(request.send_bytes(&[]))?;
            let id = response
                .header("Location")
                .and_then(|location| location.rsplit('/').next().filter(|id| is_id(id)));
            Ok::<_, Setback>((
                id.ok_or(RemoteError::Foreign)?.to_owned(),
                number(&response, "Upload-Offset")?,
            ))
        };
        let (mut id, mut offset) = self.persist(on_event, |_, _| start())?;
        if (1..length).contains(&offset) {
            on_event(Event::Notice(&format!("Resuming the upload of {name} at {}%", 100 * offset / length)));
        }

        let (mut size, mut most, mut part) = (FIRST_PART, MOST_PART, Vec::new());
        while offset < length {
            on_event(Event::progress(stage, offset as f64 / length as f64));
            let sent = self.persist(on_event, |failures, _| {
                if failures > 0 {
                    size = (size / 2).max(LEAST_PART);
                    (id, offset) = start()?;
                }
                part.clear();
                file.seek(SeekFrom::Start(offset.min(length))).map_err(unreadable)?;
                if (&file).take(size).read_to_end(&mut part).map_err(unreadable)? == 0 && offset < length {
                    return Err(Fault::Truncated(offset).of(&name).into());
                }
                let request = (self.tus("PATCH", &format!("/v1/uploads/{id}")))
                    .set("Content-Type", TUS_CONTENT)
                    .set("Upload-Offset", &offset.to_string())
                    .set("Upload-Checksum", &upload_checksum(&part));
                self.judge(request.send_bytes(&part))?;
                offset += part.len() as u64;
                size = if failures == 0 { (2 * size).min(most) } else { size };
                Ok(())
            });
            match sent {
                // A proxy limits bodies, so no later part is as large.
                Err(error) if matches!(error.cause(), Some(RemoteError::BodyLimit)) && size > LEAST_PART => {
                    most = size / 2;
                    size = most;
                }
                other => other?,
            }
        }
        Ok(id)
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
            on_event(Event::progress(Stage::Fetch, self.have as f64 / length as f64));
        }
    }
}
