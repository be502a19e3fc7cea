//! What is written is read back, and no bytes upset a reader.

use std::ops::ControlFlow;

use arbitrary::Arbitrary;
use pmisim_proto::wire::{Decoder, Frame, Wire};
use pmisim_proto::{
    Answer, App, Call, Envelope, Rank, Reply, Request, Spawn, Text, binary, mapping,
};

use crate::{Message, carried};

#[derive(Debug, Arbitrary)]
pub struct Input<'a> {
    read_size: u8,
    texts: [&'a [u8]; 3],
    number: u32,
    stream: Vec<Message<'a>>,
}

pub fn check(input: &Input<'_>, wire: Wire) {
    let stream: Vec<u8> = input.stream.iter().flat_map(Message::bytes).collect();
    assert_eq!(frames(&stream, usize::from(input.read_size) + 1), frames(&stream, usize::MAX));

    let [a, b, c] = input.texts.map(|text| carried(text, wire));
    let (text, envelope) =
        (|bytes: &Vec<u8>| Text::from(bytes.clone()), Envelope { wire, thrid: None });
    let pairs = vec![(b.clone(), c.clone())];
    let app =
        App { program: a.clone(), size: input.number, args: vec![b.clone()], info: pairs.clone() };
    let kvsname = if wire == Wire::One { text(&a) } else { Text::default() };
    for request in [
        Request::Put { kvsname, key: text(&b), value: text(&c) },
        Request::Get { kvsname: text(&a), key: text(&b) },
        Request::Publish { service: text(&a), port: text(&b) },
        Request::Abort { code: input.number.cast_signed(), message: text(&c) },
        Request::Spawn(Spawn { apps: vec![app.clone(), app], preput: pairs }.into()),
    ] {
        let mut bytes = Vec::new();
        request.encode(envelope, &mut bytes);
        assert_eq!(Request::decode(Frame::first(&bytes).unwrap()).unwrap().1, request);
    }
    for answer in [Answer::Value(text(&a)), Answer::Failed(text(&b))] {
        let (reply, mut bytes) = (Reply { call: Call::Get, answer }, Vec::new());
        reply.encode(envelope, &mut bytes);
        assert_eq!(Reply::decode(Frame::first(&bytes).unwrap()).unwrap().1, reply);
    }

    let mut data = Vec::new();
    binary::decode(&binary::encode(input.texts[0]), &mut data).unwrap();
    assert_eq!(data, input.texts[0]);
    _ = binary::decode(input.texts[1], &mut data);
    _ = mapping::node_of(&[b"(vector,", input.texts[2], b")"].concat(), Rank(input.number));
}

/// The frames up to the first error, and whether there is one.
fn frames(stream: &[u8], read_size: usize) -> (Vec<(Wire, Vec<u8>)>, bool) {
    let (mut decoder, mut frames) = (<Decoder>::default(), Vec::new());
    let is_broken = stream.chunks(read_size).any(|read| {
        let fed = decoder.feed(read, |frame| {
            _ = (Request::decode(frame), Reply::decode(frame));
            frames.push((frame.wire, frame.body.to_vec()));
            ControlFlow::Continue(())
        });
        fed.is_err()
    });
    (frames, is_broken)
}
