use std::fs;

use hushloop_client::{Client, ClientError, Reading};
use hushloop_protocol::Reader;

use crate::{CONTEXT, echo, ids_in, manifest, names, opened_request, request};

#[test]
fn a_saved_key_set_serves_a_server_that_repeats_the_prompt() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("new/keys");
    let mut shares = Vec::new();
    Client::generate(manifest()).unwrap().save(&folder, None, &mut |share| shares.push(share)).unwrap();
    assert!(shares.is_sorted() && shares.first() == Some(&0.0) && shares.last() == Some(&1.0), "{shares:?}");
    assert_eq!(names(&folder), [".gitignore", "eval.keys", "manifest", "secret.key"]);

    let client = Client::open(&folder, None).unwrap();
    let file = request(&client, "seven", "last seven", 2);
    let expected = [Reading::Ok(2999), Reading::Ok(7)];
    let (job, sections) = opened_request(&file, &folder);
    assert_eq!(ids_in(&job, &sections[0], 0).0, [2999, 7]);
    assert_eq!((job.prefix, job.new_tokens), (vec![0, 7], 2));

    let response = echo(&file, &folder);
    let open = || Reader::new(&response[..], "response").unwrap();
    assert_eq!(client.read_response(open()).unwrap(), expected);
    let stranger = Client::generate(manifest()).unwrap();
    assert!(matches!(stranger.read_response(open()), Err(ClientError::ForeignResponse(_))));
}

#[test]
fn requests_are_randomised_and_their_size_tells_only_their_padded_length() {
    let client = Client::generate(manifest()).unwrap();
    let [first, again, other] =
        ["seven", "seven", "last seven last"].map(|text| request(&client, "", text, 1));
    let equal_bytes = first.iter().zip(&again).filter(|(a, b)| a == b).count();
    assert!(equal_bytes < first.len() / 4, "{equal_bytes} of {}", first.len());
    assert_eq!(first.len(), other.len());
}

#[test]
fn a_folder_with_a_secret_key_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret.key"), "even a damaged one").unwrap();
    let error =
        Client::generate(manifest()).unwrap().save(folder.path(), None, &mut |_| panic!("no work may start"));
    assert!(error.unwrap_err().to_string().contains("never overwritten"));
    assert_eq!(names(folder.path()), ["secret.key"]);
    assert_eq!(fs::read(folder.path().join("secret.key")).unwrap(), b"even a damaged one");
}

#[test]
fn a_job_may_fill_the_context_and_no_more() {
    let client = Client::generate(manifest()).unwrap();
    let prompt = |system, text, new_tokens| crate::prompt(&client, system, text, new_tokens);
    assert_eq!(prompt("seven", "last", CONTEXT - 3).unwrap().ids(), [0, 7, 2999]);
    assert!(matches!(
        prompt("seven", "last", CONTEXT - 2),
        Err(ClientError::TooLong { prefix: 2, prompt: 1, .. })
    ));
    assert!(matches!(prompt("", "last", usize::MAX), Err(ClientError::TooLong { .. })));
    assert!(matches!(prompt("seven", "", 1), Err(ClientError::EmptyPrompt)));
    assert!(matches!(prompt("", "last", 0), Err(ClientError::NoTokens)));
    assert!(matches!(prompt("", "beyond", 1), Err(ClientError::UnknownToken)));
    assert!(matches!(prompt("beyond", "last", 1), Err(ClientError::UnknownToken)));
}
