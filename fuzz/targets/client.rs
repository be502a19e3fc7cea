//! The client against any bytes from a server: it does not panic, and writes only whole requests.

#![no_main]

use std::ops::ControlFlow;

use arbitrary::Arbitrary;
use pmisim_fuzz::{Message, Quirks};
use pmisim_proto::client::{Client, Hello, Pending, decode_reply, read_replies};
use pmisim_proto::wire::Decoder;
use pmisim_proto::{
    Answer, Call, Envelope, Group, Identity, Maxes, Rank, Reply, Request, Settings, Version,
};

#[derive(Debug, Arbitrary)]
struct Input<'a> {
    quirks: Quirks,
    version: u8,
    threaded: bool,
    pmiid: Option<u32>,
    turns: Vec<Turn<'a>>,
}

#[derive(Debug, Arbitrary)]
enum Turn<'a> {
    Call(u8),
    Bytes(Message<'a>),
    /// A well-formed reply to the oldest call, which gets past the opening.
    Reply(u8, u32, &'a [u8]),
}

fn call(client: &mut Client, which: u8, settings: &Settings, out: &mut Vec<u8>) -> Option<Pending> {
    let key = || b"k".into();
    let request = match which % 8 {
        0 => return Some(client.get_binary(b"", b"k", out)),
        1 => return client.put_binary(b"k", &[7; 600], settings, out).ok(),
        2 => Request::Get { kvsname: Default::default(), key: key() },
        3 => Request::GetNodeAttr { key: key(), wait: true },
        4 => Request::Barrier { group: Group::Node, tag: Some(which.into()) },
        5 => Request::Ring { left: key(), right: key() },
        6 => Request::UniverseSize,
        _ => Request::Lookup { service: key() },
    };
    client.call(request, settings, out).ok()
}

fn reply(call: Call, which: u8, number: u32, text: &[u8]) -> Reply<'_> {
    let answer = match which % 8 {
        0 => Answer::Done,
        1 => Answer::Value(text.into()),
        2 => Answer::Number(number.into()),
        3 => Answer::Version(Version::ALL[number as usize % 4]),
        4 => Answer::Maxes(Maxes { kvsname: number, key: number, value: number }),
        5 => Answer::Identity(Identity { rank: Rank(number), size: number, appnum: 0 }, None),
        6 => Answer::Absent,
        _ => Answer::Failed(text.into()),
    };
    Reply { call, answer }
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (settings, version) = (input.quirks.0, Version::ALL[usize::from(input.version) % 4]);
    let (mut client, mut decoder, mut out) =
        (Client::new(Rank(0), 2, None), Decoder::default(), Vec::new());
    let hello = Hello { version, threaded: input.threaded, pmiid: input.pmiid, names_job: true };
    let mut open = Vec::from_iter(client.init(hello, settings, &mut out));
    for turn in &input.turns {
        let mut bytes = Vec::new();
        match (turn, open.first()) {
            (Turn::Call(which), _) => open.extend(call(&mut client, *which, settings, &mut out)),
            (Turn::Bytes(message), _) => bytes = message.bytes(),
            (&Turn::Reply(which, number, text), Some(oldest)) => {
                let envelope = Envelope { wire: client.wire(), thrid: None };
                reply(oldest.call(), which, number, text).encode(envelope, &mut bytes);
            }
            (Turn::Reply(..), None) => {}
        }
        let read = read_replies(&mut decoder, &bytes, settings, |frame| {
            if let Ok((envelope, reply)) = decode_reply(frame, settings)
                && let Some(at) = open.iter().position(|call| call.accepts(envelope, &reply))
                && client.handle_reply(&mut open[at], reply.answer, &mut out).is_some()
            {
                open.remove(at);
            }
            ControlFlow::Continue(())
        });
        assert!(out.last().is_none_or(|last| b"\n;".contains(last)));
        out.clear();
        if read.is_err() {
            return;
        }
    }
});
