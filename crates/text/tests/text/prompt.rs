use std::io::{self, Read};

use hushloop_text::{TextError, read_prompt};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

fn read(bytes: &[u8]) -> Result<String, TextError> {
    read_prompt(bytes, 1000)
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_prompt() {
    let prompt = " naïve\t東京 🦀\n\nend ";
    for line_end in ["\n", "\r\n", "\r"] {
        for last in ["", line_end] {
            let plain = prompt.replace('\n', line_end) + last;
            let marked = format!("\u{feff}{plain}");
            let (little, big) = (utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes));
            for bytes in [plain.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(read(bytes).unwrap(), prompt, "{bytes:?}");
            }
        }
    }
}

#[test]
fn only_one_final_newline_is_dropped() {
    for (saved, prompt) in [("", ""), ("\n", ""), ("\u{feff}", ""), (" \n", " "), ("a\r\n\r\n", "a\n")] {
        assert_eq!(read(saved.as_bytes()).unwrap(), prompt);
    }
}

#[test]
fn a_legacy_encoding_is_refused_by_line_without_quoting_the_prompt() {
    let message = read(b"secret\r\nsecret\rcaf\xe9 secret").unwrap_err().to_string();
    assert!(message.contains("line 3") && message.contains("UTF-8"), "{message}");
    assert!(!message.contains("secret"));
}

#[test]
fn broken_utf16_is_refused() {
    for bytes in [&b"\xff\xfea\0\n\0b"[..], b"\xff\xfea\0\n\0\x00\xd8"] {
        assert!(matches!(read(bytes), Err(TextError::Encoding { line: 2, encoding: "UTF-16" })));
    }
}

#[test]
fn binary_data_and_unmarked_wide_text_are_refused() {
    let utf32: Vec<u8> = "\u{feff}hi".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    for bytes in [b"PK\x03\x04\0\0".to_vec(), utf16("hi", u16::to_le_bytes), utf32] {
        assert!(matches!(read(&bytes), Err(TextError::NotText)), "{bytes:?}");
    }
}

#[test]
fn the_limit_is_exact_and_ends_an_endless_source() {
    assert_eq!(read_prompt(&b"four"[..], 4).unwrap(), "four");
    assert_eq!(read_prompt(&b"four"[..], usize::MAX).unwrap(), "four");
    assert!(matches!(read_prompt(&b"four"[..], 3), Err(TextError::TooLong { max_bytes: 3 })));
    assert!(matches!(read_prompt(io::repeat(b'a'), 100), Err(TextError::TooLong { .. })));
}

#[test]
fn a_source_that_fails_midway_gives_no_partial_prompt() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    }
    assert!(matches!(read_prompt(b"half".chain(Failing), 100), Err(TextError::Read(_))));
}

#[test]
fn arbitrary_bytes_give_clean_text_or_an_error() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let alphabet = b"\xff\xfe\xef\xbb\xbf\xd8\xc3\0\r\na";
    let mut accepted = 0;
    for _ in 0..20_000 {
        let bytes: Vec<u8> =
            (0..rng.random_range(0..7)).map(|_| alphabet[rng.random_range(0..alphabet.len())]).collect();
        if let Ok(text) = read(&bytes) {
            assert!(!text.contains(['\0', '\r', '\u{fffd}']), "{bytes:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 1000);
}
