//! The environment variables that Hugging Face's clients share.

use std::fs;
use std::path::Path;
use std::time::Duration;

use hushloop_model::Hub;
use tempfile::TempDir;

/// The settings for `variables`, with `root` in the place of the user's cache folder.
fn hub(root: &Path, variables: &[(&str, &str)]) -> Hub {
    Hub::from_variables(&|name| match variables.iter().find(|(key, _)| *key == name) {
        Some((_, value)) => Some(value.replace("ROOT", root.to_str().unwrap()).into()),
        None => (name == "XDG_CACHE_HOME").then(|| root.into()),
    })
}

#[test]
fn the_most_specific_cache_setting_wins() {
    let root = TempDir::new().unwrap();
    let cache = |variables| hub(root.path(), variables).cache;
    let all = [("HF_HOME", "ROOT/a"), ("HUGGINGFACE_HUB_CACHE", "ROOT/b"), ("HF_HUB_CACHE", "ROOT/c")];
    for (count, expected) in ["huggingface/hub", "a/hub", "b", "c"].into_iter().enumerate() {
        assert_eq!(cache(&all[..count]), root.path().join(expected));
    }
    assert_eq!(cache(&[("HF_HOME", ""), ("HF_HUB_CACHE", "")]), root.path().join("huggingface/hub"));
    assert_eq!(cache(&[("HF_HUB_CACHE", "~/models")]), std::env::home_dir().unwrap().join("models"));
}

#[test]
fn the_token_comes_from_the_variable_or_else_the_saved_login() {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("token"), "saved\n").unwrap();
    let token = |variables| hub(root.path(), variables).token;
    assert_eq!(token(&[]), None);
    assert_eq!(token(&[("HF_HOME", "ROOT"), ("HF_TOKEN", "")]).unwrap(), "saved");
    assert_eq!(token(&[("HF_TOKEN_PATH", "ROOT/token")]).unwrap(), "saved");
    assert_eq!(token(&[("HF_HOME", "ROOT"), ("HF_TOKEN", " given\r")]).unwrap(), "given");
}

#[test]
fn switches_and_timeouts_are_read_as_other_clients_read_them() {
    let root = TempDir::new().unwrap();
    for (value, offline) in [("1", true), ("TRUE", true), ("yes", true), ("0", false), ("", false)] {
        assert_eq!(hub(root.path(), &[("HF_HUB_OFFLINE", value)]).offline, offline, "{value}");
    }
    for (value, seconds) in [("7", 7), ("0", 60), ("soon", 60)] {
        let patience = hub(root.path(), &[("HF_HUB_DOWNLOAD_TIMEOUT", value)]).patience;
        assert_eq!(patience, Duration::from_secs(seconds));
    }
    assert_eq!(hub(root.path(), &[]).endpoint, "https://huggingface.co");
}

#[test]
fn no_proxy_lists_hosts_domains_and_networks() {
    let root = TempDir::new().unwrap();
    let proxy = |exceptions, address: &str| {
        let variables = [
            ("ALL_PROXY", "any"),
            ("HTTPS_PROXY", "upper"),
            ("https_proxy", "secure"),
            ("NO_PROXY", exceptions),
        ];
        hub(root.path(), &variables).proxies.for_address(&address.parse().unwrap()).map(str::to_owned)
    };
    assert_eq!(
        [proxy("", "https://a.test"), proxy("", "http://a.test")].map(Option::unwrap),
        ["secure", "any"]
    );
    for (exceptions, address, direct) in [
        ("*", "https://a.test", true),
        ("b.test, A.test", "https://cdn.a.test", true),
        (".a.test", "https://a.test", true),
        ("a.test", "https://data.test", false),
        ("a.test:443", "https://a.test", true),
        ("a.test:8443", "https://a.test", false),
        ("192.0.2.0/24", "http://192.0.2.7", true),
        ("2.7", "http://192.0.2.7", false),
        ("::1", "http://[::1]:80", true),
    ] {
        assert_eq!(proxy(exceptions, address).is_none(), direct, "{exceptions} and {address}");
    }
}
