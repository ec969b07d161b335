//! The key folder, as far as a server can complete it or needs it.

use std::fs::File;
use std::path::Path;

use hushloop_client::{EVALUATION_FILE, KeyFolder, MANIFEST_FILE, SECRET_FILE};
use hushloop_protocol::wire::{List, StoredKeys};
use hushloop_protocol::{KeyHeader, Kind, Manifest, Reader, Stamp};
use hushloop_transport::RemoteError;
use indicatif::HumanBytes;

use super::Remote;
use crate::{Client, Error, Event, Options, Stage};

/// That of the folder's secret. Reading it takes no passphrase.
pub(super) fn stamp_in(folder: &Path) -> Result<Stamp, Error> {
    KeyFolder(folder).require_secret_beside(&[EVALUATION_FILE, MANIFEST_FILE])?;
    Ok(Reader::open(&folder.join(SECRET_FILE))?.header::<KeyHeader>(Kind::SecretKey)?.stamp)
}

fn require_suited(stamp: &Stamp, offered: &Manifest) -> Result<(), RemoteError> {
    stamp.public.require_suited(&offered.header.public).map_err(RemoteError::OtherParams)
}

impl Remote {
    /// Opens the folder `keys` for fetching, as [`Client::open_with`] does. `secret.key` alone is enough: the
    /// server's manifest then stands in for the folder's, and nothing is written.
    pub fn open_keys(
        &self,
        keys: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Client, Error> {
        let folder = keys.as_ref();
        if KeyFolder(folder).has(MANIFEST_FILE) {
            return Client::open_with(folder, options);
        }
        let (stamp, (offered, _)) = (stamp_in(folder)?, self.manifest(&mut on_event)?);
        require_suited(&stamp, &offered)?;
        Client::open_for(folder, offered, options)
    }

    /// The keys in `folder`, which must suit the server, or else new ones if `is_worthwhile` agrees.
    pub(super) fn keys_for(
        &self,
        folder: &Path,
        options: &Options,
        is_worthwhile: impl FnOnce(&Manifest) -> Result<(), Error>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Client, Error> {
        KeyFolder(folder).require_secret_beside(&[EVALUATION_FILE, MANIFEST_FILE])?;
        let existing = KeyFolder(folder).has(SECRET_FILE).then(|| stamp_in(folder)).transpose()?;
        let (offered, name) = self.manifest(on_event)?;
        let offered = options.accept_offer(offered, Path::new(&name))?;
        match existing {
            Some(stamp) => require_suited(&stamp, &offered)?,
            None => is_worthwhile(&offered)?,
        }
        let (context, start_token, mut is_new) =
            (offered.header.public.context, offered.header.start_token, false);
        let mut client = Client::open_or_make(folder, offered, options, &mut |event| {
            is_new |= matches!(event, Event::Progress { stage: Stage::KeyGeneration, .. });
            on_event(event);
        })?;
        if is_new {
            let size = HumanBytes(client.0.evaluation_key_bytes());
            on_event(Event::Notice(&format!(
                "Made keys in {}, with {size} to upload. Back up its secret.key: nothing else can decrypt the answer",
                folder.display()
            )));
        }
        client.0.follow_offer(context, start_token);
        Ok(client)
    }

    /// Uploads the evaluation keys unless the server has them, and makes them again if the folder has not.
    pub(super) fn provide_keys(
        &self,
        client: &Client,
        folder: &Path,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        // Of several processes, one uploads and the others wait. Without a lock they all would, to the same end.
        let _lock = File::open(folder).and_then(|handle| handle.lock().map(|()| handle));
        let stored: List<StoredKeys> = self.link.ask("GET", "/v1/keys", on_event)?;
        if stored.data.iter().any(|keys| keys.key_id == client.0.stamp().key_id.to_string()) {
            return Ok(());
        }
        client.restore_eval_keys(folder, on_event)?;
        self.link.upload_keys(&folder.join(EVALUATION_FILE), client.0.stamp(), on_event)
    }
}
