use std::fs;
use std::io::{self, Read};

use hushloop_protocol::{BLOCK_BYTES, Fault, FileError, Kind, Reader, Writer};
use serde_json::json;

/// Frames pieces as `docs/formats.md` describes, without the crate's writer.
fn chain(pieces: &[&[u8]]) -> Vec<u8> {
    let (mut file, mut key) = (Vec::new(), [0; 32]);
    for piece in pieces {
        key = blake3::keyed_hash(&key, piece).into();
        file.extend([piece, &key[..]].concat());
    }
    file
}

fn preamble(version: u32, header_bytes: u64) -> Vec<u8> {
    [&b"HUSHLOOPREQU"[..], &version.to_le_bytes(), &header_bytes.to_le_bytes()].concat()
}

fn head(name: &[u8; 8], length: u64) -> Vec<u8> {
    [*name, length.to_le_bytes()].concat()
}

fn written(body: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, Kind::Request, &json!({})).unwrap();
    writer.section(*b"body    ", |section| section.write_all(body)).unwrap();
    writer.finish().unwrap();
    file
}

fn read_from(mut reader: Reader<impl Read>) -> Result<Vec<u8>, FileError> {
    let mut body = Vec::new();
    reader.section(*b"body    ", |section| section.read_to_end(&mut body))?;
    reader.finish().map(|()| body)
}

fn fault(file: &[u8]) -> Fault {
    Reader::new(file, "file").and_then(read_from).unwrap_err().fault
}

#[test]
fn the_bytes_are_those_of_the_description_at_every_block_boundary() {
    for length in [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 2 * BLOCK_BYTES] {
        let body: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        let (start, section, end) = (preamble(3, 2), head(b"body    ", length as u64), head(b"end     ", 0));
        let mut pieces = vec![&start[..], b"{}", &section];
        pieces.extend(body.chunks(BLOCK_BYTES));
        pieces.push(&end);
        let file = chain(&pieces);
        assert!(written(&body) == file, "{length}");
        assert!(Reader::new(&file[..], "file").and_then(read_from).unwrap() == body, "{length}");
    }
}

#[test]
fn every_flipped_bit_is_damage() {
    let file = written(b"some content");
    for bit in 0..8 * file.len() {
        let mut damaged = file.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(matches!(fault(&damaged), Fault::Corrupted(_)), "bit {bit}");
    }
}

#[test]
fn every_truncation_and_any_trailing_byte_is_damage() {
    let file = written(b"some content");
    for length in 0..file.len() {
        assert!(matches!(fault(&file[..length]), Fault::Truncated(at) if at == length as u64), "{length}");
    }
    assert!(matches!(fault(&[&file[..], b"\n"].concat()), Fault::Trailing(at) if at == file.len() as u64));
}

#[test]
fn blocks_cannot_change_places() {
    let mut file = written(&[vec![1; BLOCK_BYTES], vec![2; BLOCK_BYTES]].concat());
    let (end, block) = (file.len() - 48, BLOCK_BYTES + 32);
    file[end - 2 * block..end].rotate_left(block);
    assert!(matches!(fault(&file), Fault::Corrupted(_)));
}

#[test]
fn a_length_beyond_32_bits_is_neither_wrapped_nor_allocated() {
    let file =
        chain(&[&preamble(1, 2), b"{}", &head(b"body    ", (1 << 40) + 1), b"x", &head(b"end     ", 0)]);
    assert!(matches!(fault(&file), Fault::Truncated(_)));

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), file).unwrap();
    let unread =
        |_: &mut dyn Read| -> io::Result<()> { panic!("the file's size shows that it is truncated") };
    let error = Reader::open(&folder.path().join("file")).unwrap().section(*b"body    ", unread).unwrap_err();
    assert!(matches!(error.fault, Fault::Truncated(_)));
}

#[test]
fn what_a_later_release_may_write_is_refused_and_never_skipped() {
    assert!(matches!(fault(&chain(&[&preamble(4, 2), b"{}"])), Fault::Version(4)));
    assert!(matches!(fault(&chain(&[&preamble(0, 2), b"{}"])), Fault::Version(0)));
    let (body, more, end) = (head(b"body    ", 0), head(b"health  ", 0), head(b"end     ", 0));
    let message = fault(&chain(&[&preamble(1, 2), b"{}", &body, &more, &end])).to_string();
    assert!(message.contains("'health'") && message.contains("upgrade"), "{message}");
    assert!(matches!(fault(&chain(&[&preamble(1, u64::MAX)])), Fault::Unacceptable(_)));
}

#[test]
fn other_programs_files_are_foreign() {
    assert!(matches!(fault(b"ROMEO:"), Fault::Foreign));
    assert!(matches!(fault(&[0; 100]), Fault::Foreign));
}

#[test]
fn a_section_must_be_written_and_read_to_its_announced_length() {
    for length in [2, 4] {
        let mut writer = Writer::new(io::sink(), Kind::Request, &json!({})).unwrap();
        assert!(writer.stream_section(*b"body    ", length, |section| section.write_all(b"abc")).is_err());
    }
    let file = written(b"abc");
    let mut reader = Reader::new(&file[..], "file").unwrap();
    let error = reader.section(*b"body    ", |section| section.read_exact(&mut [0; 2])).unwrap_err();
    assert!(matches!(error.fault, Fault::Unacceptable(_)));
}
