//! A client's own names for its jobs. They are kept in the key folder, as `labels/JOB.json`, and never sent.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hushloop_protocol::wire::{JOB_ID_PREFIX, quoted, upload_of_job};
use hushloop_protocol::{Fault, FileError};
use hushloop_transport::{MAX_LABEL_CHARACTERS, RemoteError, checked_job_id, is_refusal};
use serde::{Deserialize, Serialize};

use super::Remote;
use super::keys::stamp_in;
use crate::{Error, Event, Job};

const FOLDER: &str = "labels";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    label: String,
}

fn file_of(keys: &Path, id: &str) -> PathBuf {
    keys.join(FOLDER).join(format!("{id}.json"))
}

/// Only the folder's owner can read it.
pub(super) fn write(keys: &Path, id: &str, label: &str) -> Result<(), FileError> {
    let (folder, path) = (keys.join(FOLDER), file_of(keys, id));
    let write = || {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(&serde_json::to_vec(&Record { version: VERSION, label: label.into() })?)?;
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| Fault::Write(error).of(path.display()))
}

fn read(keys: &Path, id: &str) -> Result<Option<String>, FileError> {
    let path = file_of(keys, id);
    let record = fs::read(&path).and_then(|json| match serde_json::from_slice(&json) {
        Ok(Record { version: VERSION, label }) => Ok(label),
        _ => Err(io::Error::other(
            "it is damaged or of a later release; delete it to go on without that label",
        )),
    });
    unless_missing(record).map_err(|error| Fault::Read(error).of(path.display()))
}

/// The jobs with this label, on whichever server.
fn ids_of(keys: &Path, label: &str) -> Result<Vec<String>, FileError> {
    let folder = keys.join(FOLDER);
    let unreadable = |error| Fault::Read(error).of(folder.display());
    let mut ids = Vec::new();
    for entry in unless_missing(fs::read_dir(&folder)).map_err(unreadable)?.into_iter().flatten() {
        let name = entry.map_err(unreadable)?.file_name();
        if let Some(id) = name.to_str().and_then(|name| checked_job_id(name.strip_suffix(".json")?).ok())
            && read(keys, id)?.is_some_and(|found| found == label)
        {
            ids.push(id.to_owned());
        }
    }
    Ok(ids)
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Remote {
    /// The same connection, for submitting one job under `label`. The label is kept in the key folder and
    /// never sent. While its job is on the server, it is refused for another, so a repeated submission makes one job.
    pub fn labelling(&self, label: &str) -> Result<Self, Error> {
        let fits = (1..=MAX_LABEL_CHARACTERS).contains(&label.chars().count());
        if !fits || label.starts_with(JOB_ID_PREFIX) || label.contains(char::is_control) {
            return Err(RemoteError::Label.into());
        }
        Ok(Self { label: Some(label.into()), ..self.clone() })
    }

    /// The job with this id, or with this label in the folder `keys`. It must have been submitted with those keys.
    pub fn find(
        &self,
        keys: impl AsRef<Path>,
        name: &str,
        mut on_event: impl FnMut(Event),
    ) -> Result<Job, Error> {
        let keys = keys.as_ref();
        let job = if name.starts_with(JOB_ID_PREFIX) {
            self.status(name, on_event)?
        } else {
            let mut jobs = self.existing(&ids_of(keys, name)?, &mut on_event)?;
            if let [first, second, ..] = &jobs[..] {
                return Err(RemoteError::SharedLabel(first.id.clone(), second.id.clone()).into());
            }
            jobs.pop().ok_or_else(|| RemoteError::UnknownLabel(keys.display().to_string()))?
        };
        job.require_stamp(&stamp_in(keys)?)?;
        Ok(job)
    }

    /// Checks that no job has the label that is about to be given.
    pub(super) fn require_free_label(
        &self,
        keys: &Path,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let Some(label) = &self.label else { return Ok(()) };
        let ids = ids_of(keys, label)?;
        // A submission that was killed may still be turning into a job. After this call it has, or never will.
        for upload in ids.iter().filter_map(|id| upload_of_job(id)) {
            self.link.delete(&format!("/v1/uploads/{upload}"), on_event)?;
        }
        self.existing(&ids, on_event)?.pop().map_or(Ok(()), |job| Err(RemoteError::LabelTaken(job.id).into()))
    }

    fn existing(&self, ids: &[String], on_event: &mut dyn FnMut(Event)) -> Result<Vec<Job>, Error> {
        let statuses = ids.iter().map(|id| self.status(id, &mut *on_event));
        statuses
            .filter(|status| !status.as_ref().is_err_and(|error| is_refusal(error, "not_found")))
            .collect()
    }

    /// The label that the folder `keys` has for `job`, safe to print in a terminal.
    pub fn label_of(keys: impl AsRef<Path>, job: &Job) -> Result<Option<String>, Error> {
        Ok(read(keys.as_ref(), checked_job_id(&job.id)?)?.as_deref().map(quoted))
    }

    /// Removes the label of `job` from the folder `keys`, if it has one there.
    pub fn remove_label(keys: impl AsRef<Path>, job: &Job) -> Result<(), Error> {
        let path = file_of(keys.as_ref(), checked_job_id(&job.id)?);
        unless_missing(fs::remove_file(&path)).map_err(|error| Fault::Write(error).of(path.display()))?;
        Ok(())
    }
}
