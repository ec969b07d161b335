//! The checksum extension of tus.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest;

/// Checks a part of an upload against its `Upload-Checksum`.
pub(super) struct Checksum {
    running: digest::Context,
    expected: Vec<u8>,
}

impl Checksum {
    pub const ALGORITHMS: &str = "sha1,sha256";

    pub fn parse(header: &str) -> Option<Self> {
        let (algorithm, expected) = match header.split_once(' ')? {
            // tus requires it. It only detects damage here, and the file's own checksums follow.
            ("sha1", expected) => (&digest::SHA1_FOR_LEGACY_USE_ONLY, expected),
            ("sha256", expected) => (&digest::SHA256, expected),
            _ => return None,
        };
        Some(Self { running: digest::Context::new(algorithm), expected: STANDARD.decode(expected).ok()? })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.running.update(bytes);
    }

    pub fn matches(self) -> bool {
        self.running.finish().as_ref() == self.expected
    }
}
