//! A turn under encryption, between a client and a server in one process.

use std::io::Read;

use hushloop_client::{Client, Decryption};
use hushloop_engine::{Conversation, Engine, Supervisor, device_status, drive};
use hushloop_protocol::{Fault, Manifest, Reader, RequestReader, ResponseWriter};

use super::record::{Record, Turn};
use crate::handover::{Queue, hand_over, stream_keys};
use crate::{Error, Event, Stage, Step};

const RESPONSE: &str = "the response";
const CACHE: &str = "the kept cache";

/// Both sides, once there are keys.
pub(super) struct Parties {
    client: Client,
    engine: Engine,
    /// The file that the latest turn has kept.
    cache: Vec<u8>,
}

impl Parties {
    /// The first turn makes the `parties`.
    pub fn run(
        parties: &mut Option<Self>,
        manifest: &Manifest,
        turn: &Turn,
        records: &mut [Record],
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Vec<Step>, Error> {
        let request_of = |client: &Client, on_event: &mut dyn FnMut(Event)| {
            let progress = &mut Stage::Encryption.reporter(on_event);
            let file = hand_over("the request", |file| client.write_request(file, turn.prompts, progress))?;
            Ok::<_, Error>(RequestReader::new(file)?)
        };
        if let Some(Self { client, engine, cache }) = parties {
            let (request, kept) = (request_of(client, on_event)?, &mut &cache[..] as &mut dyn Read);
            let conversation = engine.start(request, Some(Reader::new(kept, CACHE)?), None, on_event)?;
            *cache = Vec::new();
            return answer(client, conversation, turn, records, cache, on_event);
        }

        let Turn { workload, .. } = turn;
        let admission = workload.admit()?;
        on_event(Event::accepted(admission.memory_bytes, manifest.header.public.key_bytes(&admission.host)));
        let (planned, device) = admission.plan(on_event)?;
        let client =
            Client::generate(Manifest::read(hand_over("the manifest", |file| manifest.write(file))?)?)?;
        let request = request_of(&client, on_event)?;
        let job = request.job().clone();
        let prompt = request.prompt(&admission.host)?;
        let with_tables = planned.plan.uses_tables() || turn.is_followed && manifest.header.public.tables;
        let evaluators = stream_keys(&client, &device.context, with_tables, on_event)?;
        let engine = Engine::new(workload.model, workload.options, job.stamp.clone(), device, evaluators);

        let Self { client, engine, cache } = parties.insert(Self { client, engine, cache: Vec::new() });
        let steps = answer(client, engine.begin(job, planned, prompt), turn, records, cache, on_event)?;
        engine.device().report(on_event);
        Ok(steps)
    }
}

/// Runs a conversation to its end, and writes its `cache` if a turn follows.
fn answer(
    client: &Client,
    mut conversation: Conversation,
    turn: &Turn,
    records: &mut [Record],
    cache: &mut Vec<u8>,
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let queue = Queue::default();
    let response = ResponseWriter::new(&queue, conversation.job()).map_err(unwritten)?;
    let decryption = client.open_response(Reader::new(&queue, RESPONSE)?)?;
    let mut reader = LiveReader { client, turn, response, decryption, records, tokens_read: 0 };
    drive(&mut [(&mut conversation, &mut reader)], on_event)?;
    reader.records[0].is_spoiled = reader.decryption.is_spoiled();
    reader.response.finish().map_err(unwritten)?;
    reader.decryption.finish()?;
    if turn.is_followed {
        conversation.write_cache(cache).map_err(|error| Fault::Write(error).of(CACHE))?;
    }
    Ok(conversation.steps())
}

fn unwritten(error: std::io::Error) -> Error {
    Fault::Write(error).of(RESPONSE).into()
}

/// Writes each token to the response as soon as it is chosen, and has the client read it from there.
struct LiveReader<'a, 'r> {
    client: &'a Client,
    turn: &'a Turn<'a>,
    response: ResponseWriter<&'a Queue>,
    decryption: Decryption<'a, &'a Queue>,
    records: &'a mut [Record<'r>],
    /// Over all parts.
    tokens_read: usize,
}

impl Supervisor for LiveReader<'_, '_> {
    fn after_pass(&mut self, job: &Conversation, on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let Some(token) = job.tokens().get(self.tokens_read) else { return Ok(()) };
        let lanes = job.plan().lanes();
        let records = &mut self.records[self.tokens_read / job.job().new_tokens * lanes..];
        self.tokens_read += 1;
        self.response.steps(job.context(), &[&token.parts]).map_err(unwritten)?;
        let probe = job.probe().map(|probe| self.client.read_probe(probe));
        device_status(job.context())?;
        if let Some(choices) = self.turn.choices {
            records
                .iter_mut()
                .zip(self.decryption.scores(choices)?)
                .for_each(|(record, own)| record.scores = Some(own));
            return Ok(());
        }
        for (lane, (record, reading)) in records.iter_mut().zip(self.decryption.tokens()?).enumerate() {
            let own = |probe: &Vec<f64>| Vec::from_iter(probe[lane..].iter().step_by(lanes).copied());
            record.push(
                reading,
                probe.as_ref().map(|probe| job.transformer().hidden_state(&own(probe))),
                on_event,
            )?;
        }
        Ok(())
    }
}
