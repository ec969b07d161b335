//! The key folder: `secret.key`, `eval.keys` and `manifest`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use hushloop_ckks::{Context, SecretKey};
use hushloop_protocol::{Fault, FileError, KeyHeader, Kind, Manifest, Output, Reader, SectionName, Writer};
use hushloop_text::Tokenizer;

use crate::{Client, ClientError};

/// The name of the secret key in a key folder.
pub const SECRET_FILE: &str = "secret.key";
/// The name of the evaluation keys in a key folder.
pub const EVALUATION_FILE: &str = "eval.keys";
const MANIFEST_FILE: &str = "manifest";
const CKKS_SECRET: SectionName = *b"ckkssecr";

impl Client {
    /// Loads the secret key and its manifest. The evaluation keys need not be there.
    pub fn open(folder: &Path) -> Result<Self, ClientError> {
        let mut reader = Reader::open(&folder.join(SECRET_FILE))?;
        let KeyHeader { stamp } = reader.header(Kind::SecretKey)?;
        let context = Context::new(stamp.terms.preset);
        let secret = reader.section(CKKS_SECRET, |section| SecretKey::read_from(&context, section))?;
        reader.finish()?;

        let manifest = Manifest::read(Reader::open(&folder.join(MANIFEST_FILE))?)?;
        let same = stamp.terms.require_same(&manifest.header.terms);
        same.map_err(|mismatch| ClientError::ForeignManifest(folder.into(), mismatch))?;
        let tokenizer = Tokenizer::from_json(&manifest.tokenizer_json).map_err(ClientError::Tokenizer)?;
        Ok(Self { manifest, tokenizer, stamp, context, secret })
    }

    /// Generates the evaluation keys and writes all three files, or none. The folder is made last,
    /// if it is missing. `progress` is first called once the checks have passed.
    pub fn save(&self, folder: &Path, progress: &mut dyn FnMut(f64)) -> Result<(), ClientError> {
        let staging = folder.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
        let start =
            |name, kind| Output::create_in(staging.unwrap_or(Path::new(".")), &folder.join(name), kind);
        let mut secret = start(SECRET_FILE, Kind::SecretKey)?;
        let mut evaluation = start(EVALUATION_FILE, Kind::EvaluationKeys)?;
        let mut manifest = start(MANIFEST_FILE, Kind::Manifest)?;
        evaluation.require_space(self.evaluation_key_bytes())?;

        progress(0.0);
        self.write_secret(&mut secret).map_err(|error| secret.failed(error))?;
        self.manifest.write(&mut manifest).map_err(|error| manifest.failed(error))?;
        self.write_evaluation_keys(&mut evaluation, progress).map_err(|error| evaluation.failed(error))?;
        Ok(publish(
            folder,
            [(SECRET_FILE, secret), (EVALUATION_FILE, evaluation), (MANIFEST_FILE, manifest)],
        )?)
    }

    fn write_secret(&self, sink: impl Write) -> io::Result<()> {
        let mut writer = Writer::new(sink, Kind::SecretKey, &KeyHeader { stamp: self.stamp.clone() })?;
        writer.section(CKKS_SECRET, |section| self.secret.write_to(section))?;
        writer.finish()
    }
}

/// Names the files in order. The secret key goes first, so that of two racing processes one gets
/// the whole folder.
fn publish(folder: &Path, files: [(&str, Output); 3]) -> Result<(), FileError> {
    // The slow part comes before any name appears, which leaves an interruption almost no time.
    files.iter().try_for_each(|(_, file)| file.sync())?;
    fs::create_dir_all(folder).map_err(|error| Fault::Write(error).of(folder.display()))?;
    let mut published = Vec::new();
    for (name, file) in files {
        if let Err(error) = file.commit() {
            for path in published {
                // The first error is the one to report.
                let _ = fs::remove_file(path);
            }
            return Err(error);
        }
        published.push(folder.join(name));
    }
    Ok(())
}
