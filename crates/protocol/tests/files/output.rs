use std::fs;
use std::path::Path;

use hushloop_protocol::{Fault, FileError, Kind, Output, Writer};

fn started(path: &Path, kind: Kind, header: &str) -> Result<Output, FileError> {
    let mut output = Output::create(path, kind)?;
    Writer::new(&mut output, kind, &header).unwrap().finish().unwrap();
    Ok(output)
}

fn names(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_file_appears_or_changes_only_at_its_commit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("request");
    drop(started(&path, Kind::Request, "abandoned").unwrap());
    assert!(names(folder.path()).is_empty());

    started(&path, Kind::Request, "first").unwrap().commit().unwrap();
    let first = fs::read(&path).unwrap();
    let second = started(&path, Kind::Request, "second").unwrap();
    assert_eq!(fs::read(&path).unwrap(), first);
    second.commit().unwrap();
    assert_ne!(fs::read(&path).unwrap(), first);
    assert_eq!(names(folder.path()), ["request"]);
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_kill_left_in_the_middle_of_a_commit_goes_with_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let left = folder.path().join(format!(".hushloop-partial-{:.16}", blake3::hash(b"request").to_hex()));
    for header in ["new", "replacing"] {
        fs::write(&left, "whole, and never renamed").unwrap();
        started(&folder.path().join("request"), Kind::Request, header).unwrap().commit().unwrap();
        assert_eq!(names(folder.path()), ["request"]);
    }
}

#[test]
fn keys_and_files_of_another_kind_are_never_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        (Kind::SecretKey, Kind::SecretKey),
        (Kind::SecretKey, Kind::Response),
        (Kind::EvaluationKeys, Kind::EvaluationKeys),
        (Kind::Request, Kind::Response),
    ];
    for (index, (old, new)) in cases.into_iter().enumerate() {
        let path = folder.path().join(index.to_string());
        // It starts first and commits last, as a slower process would.
        let racing = started(&path, new, "new").unwrap();
        started(&path, old, "old").unwrap().commit().unwrap();
        let kept = fs::read(&path).unwrap();
        assert!(matches!(Output::create(&path, new).err().unwrap().fault, Fault::Protected(_)));
        assert!(matches!(racing.commit().unwrap_err().fault, Fault::Protected(_)));
        assert_eq!(fs::read(&path).unwrap(), kept);
    }
}

#[test]
fn an_impossible_path_fails_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().to_owned(), folder.path().join("missing/request"), folder.path().join("new/")]
    {
        assert!(Output::create(&path, Kind::Request).is_err(), "{path:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_is_too_small_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let output = Output::create(&folder.path().join("eval.keys"), Kind::EvaluationKeys).unwrap();
    assert!(output.require_space(1).is_ok());
    assert!(matches!(output.require_space(u64::MAX).unwrap_err().fault, Fault::NoSpace { .. }));
}

#[cfg(unix)]
#[test]
fn a_secret_key_is_private_and_safe_behind_a_link() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (key, link) = (folder.path().join("secret.key"), folder.path().join("link"));
    started(&key, Kind::SecretKey, "secret").unwrap().commit().unwrap();
    assert_eq!(fs::metadata(&key).unwrap().permissions().mode() & 0o777, 0o600);
    symlink(&key, &link).unwrap();
    assert!(matches!(Output::create(&link, Kind::Response).err().unwrap().fault, Fault::Protected(_)));
}
