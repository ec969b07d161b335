//! An engine and its conversations, through the library's public names.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use hushloop::{
    Cancellation, Client, Engine, ErrorKind, Event, Mode, Model, Options, Padding, Params, Stage, StepKind,
};
use tempfile::TempDir;

struct Parties {
    folder: TempDir,
    model: Model,
    options: Options,
    client: Client,
}

impl Parties {
    fn new() -> Self {
        let (folder, model) = (tempfile::tempdir().unwrap(), Model::bundled().unwrap());
        let cache = folder.path().join("cache");
        let options = Options::new().params(Params::named("insecure-test").unwrap()).tokens(2).cache(cache);
        let options = options.padding(Padding::To(2));
        let manifest = folder.path().join("manifest");
        hushloop::write_manifest_to(&model, File::create(&manifest).unwrap(), &options, |_| {}).unwrap();
        let client = Client::create(manifest, folder.path(), &options, |_| {}).unwrap();
        Self { folder, model, options, client }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn request(&self, prompt: &str) -> Vec<u8> {
        let mut request = Vec::new();
        self.client.encrypt_to(prompt, &mut request, &self.options, |_| {}).unwrap();
        request
    }

    fn text_of(&self, response: &[u8]) -> String {
        self.client.decrypt_from(response, &self.options).unwrap().each.remove(0).text
    }

    fn plain_text(&self, prompt: &str, tokens: usize) -> String {
        let options = self.options.clone().mode(Mode::Plain).tokens(tokens);
        hushloop::generate(&self.model, prompt, &options, |_| {}).unwrap().answer.text
    }
}

/// Counts the bytes that are read through it.
struct Counted<'a>(File, &'a Cell<usize>);

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|count| self.1.set(self.1.get() + count))
    }
}

/// A device keeps a key in more bytes than the CPU does.
#[test]
#[cfg(feature = "opencl")]
fn an_engine_reserves_a_device_for_its_keys_as_they_lie_there() {
    let (parties, mut notices) = (Parties::new(), String::new());
    let options = parties.options.clone().device(hushloop::Device::named("opencl").unwrap());
    let on_event = |event: Event| {
        if let Event::Notice(notice) = event {
            notices += notice;
        }
    };
    Engine::load(&parties.model, File::open(parties.path("eval.keys")).unwrap(), &options, on_event).unwrap();
    let needed = hushloop_params::Preset::by_name("insecure-test").unwrap().device_evaluator_bytes();
    assert!(
        notices.contains(&format!("in {} of its memory", hushloop_base::units::bytes(needed))),
        "{notices}"
    );
}

#[test]
fn a_loaded_engine_reads_no_keys_and_answers_as_run_does() {
    let (parties, read) = (Parties::new(), Cell::new(0));
    let Parties { model, options, .. } = &parties;
    let [keys, request, response] = ["eval.keys", "request", "response"].map(|name| parties.path(name));
    fs::write(&request, parties.request("O")).unwrap();
    hushloop::run(model, &keys, &request, &response, options, |_| {}).unwrap();

    let engine = Engine::load(model, Counted(File::open(&keys).unwrap(), &read), options, |_| {}).unwrap();
    let engine = std::thread::spawn(move || engine).join().unwrap();
    assert_eq!(read.replace(0) as u64, fs::metadata(&keys).unwrap().len());
    fs::remove_file(&keys).unwrap();
    let answer = |request: &[u8]| {
        let mut response = Vec::new();
        let no_loading =
            |event: Event| assert!(!matches!(event, Event::Progress { stage: Stage::KeyLoading, .. }));
        assert_eq!(engine.run(request, &mut response, no_loading).unwrap().len(), 2);
        response
    };
    assert_eq!(parties.text_of(&answer(&parties.request("My"))), parties.plain_text("My", 2));
    assert!(answer(&fs::read(request).unwrap()) == fs::read(response).unwrap());
    assert_eq!(read.get(), 0);

    let foreign = Parties::new().request("O");
    assert_eq!(engine.start(&foreign[..], |_| {}).unwrap_err().kind(), ErrorKind::Mismatch);
}

#[test]
#[ignore = "slow"]
fn slow_a_conversation_is_saved_cancelled_and_resumed() {
    let (parties, switch) = (Parties::new(), Cancellation::new());
    let options = parties.options.clone().cancellation(&switch);
    let engine = Engine::open(&parties.model, parties.path("eval.keys"), &options, |_| {}).unwrap();
    let (request, mut saved) = (parties.request("O"), Vec::new());
    let text_so_far = |conversation: &hushloop::Conversation| {
        let mut response = Vec::new();
        conversation.write_response(&mut response).map(|()| parties.text_of(&response))
    };

    let mut conversation = engine.start(&request[..], |_| {}).unwrap();
    assert!(text_so_far(&conversation).unwrap_err().to_string().contains("no token yet"));
    assert_eq!(conversation.prefill(|_| {}).unwrap().kind, StepKind::Prompt);
    conversation.save(&mut saved).unwrap();

    let mut operations = 0;
    let cancel_midway = |_: Event| {
        operations += 1;
        if operations == 5 {
            switch.cancel();
        }
    };
    assert_eq!(conversation.decode(cancel_midway).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(operations, 5);
    switch.reset();
    // Half a pass must neither be saved nor built upon.
    assert!(conversation.save(io::sink()).is_err() && conversation.decode(|_| {}).is_err());
    assert_eq!(text_so_far(&conversation).unwrap(), parties.plain_text("O", 1));

    let other = engine.resume(&parties.request("O")[..], &saved[..], |_| {});
    assert_eq!(other.unwrap_err().kind(), ErrorKind::Mismatch);
    let damaged = engine.resume(&request[..], &saved[..saved.len() - 1], |_| {});
    assert_eq!(damaged.unwrap_err().kind(), ErrorKind::File);

    let mut conversation = engine.resume(&request[..], &saved[..], |_| {}).unwrap();
    assert_eq!(conversation.decode(|_| {}).unwrap().unwrap().kind, StepKind::Generated);
    assert!(conversation.is_done() && conversation.decode(|_| {}).unwrap().is_none());
    assert!(conversation.save(io::sink()).unwrap_err().to_string().contains("all its tokens"));
    assert_eq!(text_so_far(&conversation).unwrap(), parties.plain_text("O", 2));
}

#[test]
#[ignore = "slow"]
fn slow_generate_can_be_cancelled_in_every_mode() {
    let (parties, switch) = (Parties::new(), Cancellation::new());
    switch.cancel();
    for mode in [Mode::Plain, Mode::Simulate, Mode::Encrypted] {
        let options = parties.options.clone().mode(mode).cancellation(&switch);
        let outcome = hushloop::generate(&parties.model, "O", &options, |_| {});
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled, "{mode:?}");
    }
}
