//! The codecs read all that real clients and servers have been seen to say.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use pmisim_proto::wire::{Decoder, Frame};
use pmisim_proto::{Answer, NodeId, Rank, Reply, Request, binary, mapping};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// All that one process wrote, or all that it read.
struct Stream {
    name: String,
    written: bool,
    bytes: Vec<u8>,
}

fn streams() -> Vec<Stream> {
    let mut streams = BTreeMap::<(String, bool), Vec<u8>>::new();
    for file in std::fs::read_dir("tests/transcripts").unwrap().map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|_| file.extension().is_some_and(|end| end == "txt")) {
            if let [who, way @ (">" | "<"), bytes] = line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                let name = format!("{} {who}", file.file_stem().unwrap().display());
                streams.entry((name, way == ">")).or_default().extend(unescape(bytes));
            }
        }
    }
    streams.into_iter().map(|((name, written), bytes)| Stream { name, written, bytes }).collect()
}

fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, length) = match rest {
            [] => return bytes,
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'x', hex @ ..] => {
                (u8::from_str_radix(str::from_utf8(&hex[..2]).unwrap(), 16).unwrap(), 4)
            }
            [b'\\', byte, ..] => (*byte, 2),
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl Stream {
    /// Feeds it in chunks of these sizes, over and over.
    fn feed(&self, sizes: &[usize], mut each: impl FnMut(Frame<'_>)) {
        let (mut decoder, mut rest): (Decoder, &[u8]) = (Decoder::default(), &self.bytes);
        for &size in sizes.iter().cycle() {
            let Some(chunk) =
                rest.split_off(..size.min(rest.len())).filter(|chunk| !chunk.is_empty())
            else {
                break;
            };
            let fed = decoder.feed(chunk, |frame| {
                each(frame);
                ControlFlow::Continue(())
            });
            fed.unwrap_or_else(|error| panic!("{}: {error}", self.name));
        }
        assert_eq!(decoder.unread(), b"", "{} ends inside a message", self.name);
    }

    fn messages(&self, sizes: &[usize]) -> Vec<String> {
        let mut messages = Vec::new();
        self.feed(sizes, |frame| {
            let decoded = match self.written {
                true => Request::decode(frame).map(|request| format!("{request:?}")),
                false => Reply::decode(frame).map(|reply| format!("{reply:?}")),
            };
            messages.push(decoded.unwrap_or_else(|error| panic!("{}: {error}", self.name)));
        });
        messages
    }
}

fn stream(name: &str, written: bool) -> Stream {
    streams().into_iter().find(|stream| stream.name == name && stream.written == written).unwrap()
}

#[test]
fn every_transcript_decodes_whole_and_byte_by_byte() {
    let mut messages = 0;
    for stream in streams() {
        let whole = stream.messages(&[usize::MAX]);
        assert_eq!(stream.messages(&[1]), whole, "{}", stream.name);
        messages += whole.len();
    }
    assert!(messages > 3000, "only {messages} messages were found");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_transcript_decodes_the_same_in_any_chunking(sizes in prop::collection::vec(1..200_usize, 1..20)) {
        for stream in streams() {
            prop_assert_eq!(stream.messages(&sizes), stream.messages(&[usize::MAX]), "{}", stream.name);
        }
    }
}

#[test]
fn a_spawn_of_two_programs_reads_the_same_on_both_wires() {
    for name in
        ["mpich-4.3.2.pmi1.spawn-multiple r0", "mpich-4.2.3.pmi2.spawn-multiple-semicolon.FAIL r0"]
    {
        let mut spawns = Vec::new();
        stream(name, true).feed(&[64], |frame| {
            if let (_, Request::Spawn(spawn)) = Request::decode(frame).unwrap() {
                spawns.push(spawn);
            }
        });

        let [spawn] = &spawns[..] else { panic!("{name} has {} spawns", spawns.len()) };
        assert_eq!(spawn.apps.iter().map(|app| app.size).collect::<Vec<_>>(), [1, 2]);
        assert_eq!(spawn.apps[0].args[1], b"two words");
        // MPICH's PMI-2 client does not escape the semicolon.
        assert_eq!(spawn.apps[1].args[1], b"k=v;x");
        assert_eq!(spawn.apps[0].info("wdir"), Some(&b"."[..]));
        assert_eq!(spawn.preput[0].0, b"PARENT_ROOT_PORT_NAME");
    }
}

#[test]
fn binary_values_encode_as_mpich_encodes_them() {
    let mut values = Vec::new();
    stream("mpich-5.0.2.pmi1.hello-ofi r0", true).feed(&[64], |frame| {
        if let (_, Request::Put { value, .. }) = Request::decode(frame).unwrap() {
            values.push(value.into_owned());
        }
    });
    let mut address = Vec::new();

    binary::decode(&values[0], &mut address).unwrap();

    assert_eq!((address.len(), &address[4..8]), (16, &[127, 0, 0, 1][..]));
    assert_eq!(binary::encode(&address), values[0]);
}

#[test]
fn hydras_mapping_places_ranks_as_the_layout_says() {
    let mut nodes = Vec::new();
    stream("mpich-5.0.2.pmi1.hello-ofi r0", false).feed(&[64], |frame| {
        if let Answer::Value(value) = Reply::decode(frame).unwrap().1.answer {
            nodes.extend((0..4).filter_map(|rank| mapping::node_of(&value, Rank(rank))));
        }
    });

    assert_eq!(nodes, [0, 0, 1, 1].map(NodeId));
}
