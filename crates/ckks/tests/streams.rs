//! Keys and ciphertexts as bytes: whole, cut short, damaged, and as an earlier build wrote them.

mod common;

use std::io::{self, ErrorKind, Read, Write};

use common::{Precision, SMALL};
use hushloop_ckks::{Evaluator, ResultCiphertext, SecretKey, SeededCiphertext};

fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    bytes
}

/// Reads `bytes` back, after checking that the reader stops at their end and refuses them if damaged.
fn read_back<T>(bytes: &[u8], read: impl Fn(&mut dyn Read) -> io::Result<T>) -> T {
    let error = |mut bytes: &[u8]| read(&mut bytes).err().map(|error| error.kind());
    for length in [0, 1, 33, bytes.len() / 2, bytes.len() - 1] {
        assert_eq!(error(&bytes[..length]), Some(ErrorKind::UnexpectedEof));
    }
    for start in [0, bytes.len() / 2, bytes.len() - 1600] {
        let mut damaged = bytes.to_vec();
        damaged[start..][..1600].fill(0xff);
        assert_eq!(error(&damaged), Some(ErrorKind::InvalidData));
    }
    let mut stream = bytes.chain(&b"rest"[..]);
    let value = read(&mut stream).unwrap();
    assert_eq!(io::read_to_string(stream).unwrap(), "rest");
    value
}

#[test]
fn a_server_computes_from_bytes_alone() {
    let (context, x) = (SMALL.secret.context(), SMALL.random(0));
    let secret = read_back(&written(|w| SMALL.secret.write_to(w)), |r| SecretKey::read_from(context, r));

    let mut shares = Vec::new();
    let keys = written(|w| secret.write_evaluation_keys(w, &mut |share| shares.push(share)));
    assert_eq!(keys.len() as u64, context.evaluation_key_bytes());
    assert!(shares.is_sorted() && shares.len() > 20 && shares.last() == Some(&1.0));
    let evaluator = read_back(&keys, |r| Evaluator::read_keys(context, r, &mut |_| ()));

    let request = written(|w| secret.encrypt(&x, 2).write_to(context, w));
    let request = read_back(&request, |r| SeededCiphertext::read_from(context, r));
    assert_eq!(request.level(), 2);
    let a = evaluator.bootstrap(&[(&request.expand(context), 1)], 1).remove(0);
    let result = evaluator.finish(&evaluator.sum_of_products(&[(&a, &a)], &[]));
    let result =
        read_back(&written(|w| result.write_to(context, w)), |r| ResultCiphertext::read_from(context, r));
    assert!(
        Precision::of(&SMALL.secret.decrypt_result(&result), &SMALL.slots(|i| x[i] * x[i])).worst_bits > 15.0
    );
}

#[test]
fn a_blank_or_foreign_secret_is_refused() {
    let mut foreign = written(|w| SMALL.secret.write_to(w));
    foreign[9] = 2;
    for bytes in [foreign, vec![0; SMALL.preset.degree()]] {
        let error = SecretKey::read_from(SMALL.secret.context(), &mut &bytes[..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let error = SMALL.secret.write_evaluation_keys(&mut &mut [0; 1000][..], &mut |_| ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WriteZero);
}

/// The fixture is a throwaway `insecure-test` secret, then an encryption of `i/2048` in slot `i` at level 0,
/// then its finished form. It pins the roots of unity, the order of residues and the expansion of seeds.
#[test]
fn stored_bytes_keep_their_meaning() {
    let (context, stream) = (SMALL.secret.context(), &mut &include_bytes!("fixtures/ramp-v1.bin")[..]);
    let secret = SecretKey::read_from(context, stream).unwrap();
    let fresh = SeededCiphertext::read_from(context, stream).unwrap().expand(context);
    let result = ResultCiphertext::read_from(context, stream).unwrap();
    for slots in [secret.decrypt(&fresh), secret.decrypt_result(&result)] {
        assert!(Precision::of(&slots, &SMALL.slots(|i| i as f64 / 2048.0)).worst_bits > 18.0);
    }
}
