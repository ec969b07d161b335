//! Making, opening and mending a key folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use hushloop_client::{EVALUATION_FILE, KeyFolder, MANIFEST_FILE, SECRET_FILE};
use hushloop_engine::require_kernel;
use hushloop_protocol::{Fault, Manifest, Reader};

use crate::{Client, Error, Event, Options, Params, Stage};
use hushloop_memory as memory;

/// The memory that a client works in, counted in ciphertexts at the top level: the ring's tables, and
/// one evaluation key while it is made. Measure the peak of `hushloop keygen` to derive it again.
const WORKING_CIPHERTEXTS: u64 = 24;

impl Client {
    /// Makes a key set for the model that `manifest` describes. `folder` gets `secret.key`, which only its
    /// owner can read, `eval.keys`, which the server needs, and a copy of the manifest.
    ///
    /// An existing key is never overwritten. A folder that has a secret and no manifest, such as one restored
    /// from a backup, is completed.
    pub fn create(
        manifest: impl AsRef<Path>,
        folder: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Self, Error> {
        let (path, folder) = (manifest.as_ref(), folder.as_ref());
        let manifest = options.accept_offer(Manifest::read(Reader::open(path)?)?, path)?;
        // A manifest that was put into a new folder is no sign of an earlier key.
        if fs::canonicalize(folder.join(MANIFEST_FILE)).ok() != fs::canonicalize(path).ok() {
            KeyFolder(folder).require_secret_beside(&[MANIFEST_FILE])?;
        }
        Self::make_or_complete(manifest, folder, options, &mut on_event)
    }

    /// The same for a manifest from any reader.
    pub fn create_from(
        manifest: impl Read,
        folder: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Self, Error> {
        const NAME: &str = "the manifest";
        let manifest =
            options.accept_offer(Manifest::read(Reader::new(manifest, NAME)?)?, Path::new(NAME))?;
        KeyFolder(folder.as_ref()).require_secret_beside(&[MANIFEST_FILE])?;
        Self::make_or_complete(manifest, folder.as_ref(), options, &mut on_event)
    }

    fn make_or_complete(
        manifest: Manifest,
        folder: &Path,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        if !KeyFolder(folder).has(SECRET_FILE) || KeyFolder(folder).has(MANIFEST_FILE) {
            return Self::make(manifest, folder, options, on_event);
        }
        let client = Self::open_for(folder, manifest, options)?;
        on_event(Event::Notice(&format!("Completing {} from the secret key that it has", folder.display())));
        client.restore_eval_keys(folder, on_event)?;
        client.0.save_manifest(folder)?;
        Ok(client)
    }

    /// Makes `eval.keys` again from the folder's `secret.key` alone, unless the file is there and intact. The new keys
    /// serve the same requests as the old ones. Returns their preset.
    pub fn create_eval_keys(
        folder: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Params, Error> {
        let progress = &mut Stage::KeyGeneration.reporter(&mut on_event);
        let stamp =
            KeyFolder(folder.as_ref()).restore_evaluation_keys(options.passphrase.as_ref(), progress)?;
        Ok(Params(stamp.public.preset))
    }

    /// Opens a folder that [`Client::create`] wrote. The evaluation keys need not be there. A passphrase comes from
    /// `HUSHLOOP_PASSPHRASE`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(folder, &Options::new())
    }

    /// The same with the [passphrase](Options::passphrase) of `options`. Any [preset](Options::params) or
    /// [model](Options::expect_model) that they name must be that of the keys.
    pub fn open_with(folder: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        require_kernel()?;
        let client = hushloop_client::Client::open(folder.as_ref(), options.passphrase.as_ref())?;
        options.confirm_manifest(client.manifest(), &folder.as_ref().join(MANIFEST_FILE))?;
        Ok(Self(client))
    }

    /// Opens the folder's secret alone, with a manifest from elsewhere.
    pub(crate) fn open_for(folder: &Path, manifest: Manifest, options: &Options) -> Result<Self, Error> {
        Ok(Self(hushloop_client::Client::open_for(folder, manifest, options.passphrase.as_ref())?))
    }

    /// The keys in `folder`, or new ones for the `offered` manifest, which `options` have
    /// [accepted](Options::accept_offer). Processes that ask at once all get the same keys.
    ///
    /// A folder that has a manifest keeps it, so a server cannot change the tokenizer later.
    pub(crate) fn open_or_make(
        folder: &Path,
        offered: Manifest,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        fs::create_dir_all(folder).map_err(|error| Fault::Write(error).of(folder.display()))?;
        // Where folders cannot be locked, the loser of a race gets an error and no key is overwritten.
        let _lock = File::open(folder).and_then(|handle| handle.lock().map(|()| handle));
        let keys = KeyFolder(folder);
        keys.require_secret_beside(&[EVALUATION_FILE, MANIFEST_FILE])?;
        if !keys.has(SECRET_FILE) {
            return Self::make(offered, folder, options, on_event);
        }
        if keys.has(MANIFEST_FILE) {
            let client = Self::open_with(folder, options)?;
            options.accept_manifest(client.0.manifest(), &folder.join(MANIFEST_FILE))?;
            return Ok(client);
        }
        let client = Self::open_for(folder, offered, options)?;
        client.0.save_manifest(folder)?;
        Ok(client)
    }

    /// Makes `eval.keys` in `folder` again, unless the file is there and intact.
    pub(crate) fn restore_eval_keys(
        &self,
        folder: &Path,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        Ok(self.0.restore_evaluation_keys(folder, &mut Stage::KeyGeneration.reporter(on_event))?)
    }

    fn make(
        manifest: Manifest,
        folder: &Path,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        require_kernel()?;
        let preset = manifest.header.public.preset;
        memory::require(WORKING_CIPHERTEXTS * preset.ciphertext_bytes(preset.levels()))?;
        let client = hushloop_client::Client::generate(manifest)?;
        client.require_encoder()?;
        client.save(folder, options.passphrase.as_ref(), &mut Stage::KeyGeneration.reporter(on_event))?;
        Ok(Self(client))
    }
}
