//! A prompt from a file or a pipe, however its editor saved it.

use std::io::Read;

use crate::TextError;

/// Reads a prompt of at most `max_bytes` bytes: UTF-8, or UTF-16 with a byte-order mark.
///
/// The mark is removed, line ends become `\n`, and one final newline is dropped. The result may be empty.
pub fn read_prompt(source: impl Read, max_bytes: usize) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    source.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes).map_err(TextError::Read)?;
    if bytes.len() > max_bytes {
        return Err(TextError::TooLong { max_bytes });
    }
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes)?,
        all if all.contains(&0) => return Err(TextError::NotText),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => from_utf8(rest)?,
    };
    if text.contains('\0') {
        return Err(TextError::NotText);
    }
    let mut text = unify_line_ends(&text);
    if text.ends_with('\n') {
        text.pop();
    }
    Ok(text)
}

fn from_utf8(bytes: &[u8]) -> Result<String, TextError> {
    str::from_utf8(bytes)
        .map(str::to_owned)
        .map_err(|error| invalid_after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]), "UTF-8"))
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| invalid_after(&text, "UTF-16"))?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(invalid_after(&text, "UTF-16")) }
}

fn invalid_after(valid: &str, encoding: &'static str) -> TextError {
    TextError::Encoding { line: 1 + unify_line_ends(valid).matches('\n').count(), encoding }
}

fn unify_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
