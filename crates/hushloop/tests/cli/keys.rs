//! The key folder: its passphrase and permissions, and what is left after a loss or a kill.

use std::fs;

use crate::sandbox::{INSECURE, PROGRAM, Run, Sandbox};

const RUN: &str = "run --params insecure-test --eval-keys keys/eval.keys request -o response";

#[test]
#[ignore = "slow"]
fn slow_evaluation_keys_are_made_again_from_the_secret_alone_and_answer_an_earlier_request() {
    let sandbox = Sandbox::with_request();
    let first = sandbox.read("keys/eval.keys");
    sandbox.run("keygen --eval-only -o keys").done();
    assert!(sandbox.read("keys/eval.keys") == first, "intact keys are kept");
    for damaged in [&first[..first.len() / 2], &[], &[&first[..80], &first[81..]].concat()] {
        sandbox.write("keys/eval.keys", damaged);
        sandbox.run("keygen --eval-only -o keys").done();
        assert_eq!(sandbox.read("keys/eval.keys").len(), first.len(), "damaged keys are replaced");
    }

    for file in ["keys/eval.keys", "keys/manifest"] {
        fs::remove_file(sandbox.path(file)).unwrap();
    }
    sandbox.run("keygen --eval-only -o keys").done();
    sandbox.run(RUN).done();
    sandbox.refuses("decrypt --keys keys response", &["no manifest", "keygen"]);
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    let plain = sandbox.run("generate ROMEO: -n 2 --mode plain").done();
    assert_eq!(sandbox.run("decrypt --keys keys response").done().stdout, plain.stdout);
}

#[test]
fn a_keygen_that_was_killed_between_its_files_is_completed_by_the_next() {
    let sandbox = Sandbox::with_request();
    let secret = sandbox.read("keys/secret.key");
    for missing in [&["manifest"][..], &["manifest", "eval.keys"]] {
        missing.iter().for_each(|name| fs::remove_file(sandbox.path("keys").join(name)).unwrap());
        sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
        sandbox.run("encrypt --keys keys ROMEO: -o request").done();
        let key_id = |file| sandbox.run(&format!("inspect {file} --json")).done().json()["key_id"].take();
        assert!(sandbox.read("keys/secret.key") == secret && key_id("keys/eval.keys") == key_id("request"));
    }
}

#[test]
fn a_lost_secret_is_named() {
    let sandbox = Sandbox::with_request();
    fs::remove_file(sandbox.path("keys/secret.key")).unwrap();
    let keygen = format!("keygen {INSECURE} manifest -o keys");
    for line in
        ["encrypt --keys keys a -o out", "decrypt --keys keys request", "keygen --eval-only -o keys", &keygen]
    {
        sandbox.refuses(line, &["secret key is lost", "backup"]);
    }
    fs::remove_file(sandbox.path("keys/eval.keys")).unwrap();
    sandbox.refuses(&keygen, &["secret key is lost"]);
}

#[test]
fn a_passphrase_protects_the_secret() {
    let sandbox = Sandbox::with_request();
    let with = |passphrase: &str, line: &str| {
        Run::of(sandbox.command(PROGRAM).env("HUSHLOOP_PASSPHRASE", passphrase).args(line.split(' ')), b"")
    };
    let keygen = format!("keygen {INSECURE} manifest -o locked --passphrase");
    sandbox.refuses(&keygen, &["no terminal", "HUSHLOOP_PASSPHRASE"]);
    with("pass wörd", &keygen).done();
    let has = |file: &str, mark: &[u8]| sandbox.read(file).windows(mark.len()).any(|part| part == mark);
    assert!(
        has("locked/secret.key", b"age-encryption.org/v1\n-> scrypt")
            && !has("locked/secret.key", b"ckkssecr")
    );
    sandbox.run("inspect locked/secret.key").done();

    let encrypt = "encrypt --keys locked ROMEO: -o out";
    sandbox.refuses(encrypt, &["passphrase", "HUSHLOOP_PASSPHRASE"]);
    sandbox.refused(|| with("password", encrypt), &["passphrase does not open"]);
    with("pass wörd", encrypt).done();
    with("unused", "encrypt --keys keys ROMEO: -o out").done();
}

#[cfg(unix)]
#[test]
fn a_secret_that_others_can_read_draws_a_warning() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = Sandbox::with_request();
    for (mode, warns) in [(0o600, false), (0o640, true), (0o604, true)] {
        fs::set_permissions(sandbox.path("keys/secret.key"), fs::Permissions::from_mode(mode)).unwrap();
        let run = sandbox.run("encrypt --keys keys a -o out").done();
        assert_eq!(run.stderr.contains("other users can read"), warns, "{run:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_that_holds_the_secret_dumps_no_core() {
    use std::io::Write;
    use std::process::Stdio;

    let sandbox = Sandbox::with_request();
    let script = "ulimit -c $(ulimit -H -c) && exec \"$0\" encrypt --keys keys -o out";
    let mut command = sandbox.command("sh");
    let mut child = command.args(["-c", script, PROGRAM]).stdin(Stdio::piped()).spawn().unwrap();
    // The prompt is read once the secret is loaded, and this much does not fit in a pipe.
    child.stdin.as_mut().unwrap().write_all(&[b'a'; 1 << 19]).unwrap();
    let limits = fs::read_to_string(format!("/proc/{}/limits", child.id())).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert_eq!(line.split_whitespace().next(), Some("0"));
}
