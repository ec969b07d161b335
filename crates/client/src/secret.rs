//! A secret key with its stamp, and its file, which a passphrase may protect.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use age::scrypt;
use age::secrecy::SecretString;
use hushloop_ckks::{Context, SecretKey};
use hushloop_protocol::{
    BLOCK_BYTES, Fault, Hex, KeyHeader, Kind, PublicParams, Reader, Scheme, SectionName, Stamp, Writer,
    write_evaluation_keys,
};
use zeroize::Zeroizing;

use crate::ClientError;
use crate::core_dumps::NoCoreDumps;

const PLAIN: SectionName = *b"ckkssecr";
/// An age file that holds the same bytes.
const PROTECTED: SectionName = *b"agesecr ";

/// The logarithm of scrypt's cost: age's usual one, which takes 256 MiB and about a second.
const WORK_FACTOR: u8 = 18;
/// Beyond this a file could ask for more than a GiB.
const MOST_WORK_FACTOR: u8 = 20;

/// It is never printed, and is wiped when it is dropped.
#[derive(Clone, Debug)]
pub struct Passphrase(SecretString);

impl Passphrase {
    /// An empty text is none.
    pub fn new(text: String) -> Option<Self> {
        (!text.is_empty()).then(|| Self(text.into()))
    }
}

pub(crate) struct Secret {
    pub stamp: Stamp,
    pub context: Arc<Context>,
    pub key: SecretKey,
    /// It comes last, so that it outlasts the key.
    pub guard: NoCoreDumps,
}

impl Secret {
    pub fn generate(public: PublicParams) -> Self {
        let (guard, context) = (NoCoreDumps::new(), Context::new(public.preset));
        Self {
            stamp: Stamp { key_id: Hex(rand::random()), public },
            key: SecretKey::generate(&context),
            context,
            guard,
        }
    }

    pub fn read(path: &Path, passphrase: Option<&Passphrase>) -> Result<Self, ClientError> {
        let (guard, mut reader) = (NoCoreDumps::new(), Reader::open(path)?);
        let KeyHeader { stamp } = reader.header(Kind::SecretKey)?;
        let (name, mut bytes) = reader.section_among(&[PLAIN, PROTECTED], |section| {
            // It never grows, which would leave a copy behind.
            let mut bytes = Zeroizing::new(Vec::with_capacity(BLOCK_BYTES + 1));
            section.take(BLOCK_BYTES as u64).read_to_end(&mut bytes).map(|_| bytes)
        })?;
        reader.finish()?;
        let unacceptable = |reason: &dyn ToString| Fault::unacceptable(reason.to_string()).of(path.display());
        if name == PROTECTED {
            let passphrase = passphrase.ok_or_else(|| ClientError::NoPassphrase(path.into()))?;
            bytes = unlock(&bytes, passphrase).map_err(|error| match error {
                age::DecryptError::DecryptionFailed => ClientError::WrongPassphrase(path.into()),
                other => unacceptable(&other).into(),
            })?;
        }
        let (context, mut rest) = (Context::new(stamp.public.preset), &bytes[..]);
        let key = SecretKey::read_from(&context, &mut rest).map_err(|error| unacceptable(&error))?;
        if !rest.is_empty() {
            return Err(unacceptable(&"a section is longer than its content").into());
        }
        Ok(Self { stamp, context, key, guard })
    }
}

/// Whether the secret key at `path` can be read only with a passphrase.
pub(crate) fn is_protected(path: &Path) -> bool {
    let name = |mut reader: Reader<_>| {
        reader.section_among(&[PROTECTED], |section| io::copy(section, &mut io::sink()))
    };
    Reader::open(path).and_then(name).is_ok()
}

fn unlock(file: &[u8], passphrase: &Passphrase) -> Result<Zeroizing<Vec<u8>>, age::DecryptError> {
    let mut identity = scrypt::Identity::new(passphrase.0.clone());
    identity.set_max_work_factor(MOST_WORK_FACTOR);
    let mut bytes = Zeroizing::new(Vec::with_capacity(file.len()));
    age::Decryptor::new_buffered(file)?.decrypt([&identity as _].into_iter())?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn write_secret(
    sink: impl Write,
    stamp: &Stamp,
    key: &SecretKey,
    passphrase: Option<&Passphrase>,
) -> io::Result<()> {
    let mut writer = Writer::new(sink, Kind::SecretKey, &KeyHeader { stamp: stamp.clone() })?;
    if let Some(passphrase) = passphrase {
        let mut bytes = Zeroizing::new(Vec::with_capacity(stamp.public.preset.degree()));
        key.write_to(&mut *bytes)?;
        let mut recipient = scrypt::Recipient::new(passphrase.0.clone());
        recipient.set_work_factor(WORK_FACTOR);
        let file = age::encrypt(&recipient, &bytes).map_err(io::Error::other)?;
        writer.section(PROTECTED, |section| section.write_all(&file))?;
    } else {
        writer.section(PLAIN, |section| key.write_to(section))?;
    }
    writer.finish()
}

/// Generates the evaluation keys of `key` and streams their file. Any number of such sets serve the same requests.
pub(crate) fn write_keys(
    sink: impl Write,
    stamp: &Stamp,
    key: &SecretKey,
    progress: &mut dyn FnMut(f64),
) -> io::Result<()> {
    write_evaluation_keys(sink, stamp, key.context(), |scheme, section| match scheme {
        Scheme::Ckks => key.write_evaluation_keys(section, progress),
        Scheme::Tfhe => hushloop_tfhe::write_keys(key, section),
    })
}
