//! What is written is read back, and no bytes upset a reader.

use std::ops::ControlFlow;

use pmisim_proto::wire::{Decoder, Frame, MAX_MESSAGE, Wire};
use pmisim_proto::{
    Answer, App, Call, Envelope, Group, Identity, Maxes, NodeId, Rank, Reply, Request, Spawn, Text,
    Version, binary, mapping,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// PMI-2 carries any bytes. PMI-1 has no escapes: no newline, and after a space no `=`.
fn text(wire: Wire) -> BoxedStrategy<Text<'static>> {
    match wire {
        Wire::One => {
            "[!-~]{0,12}( [!-<>-~]{1,5}){0,2}".prop_map(|text| text.into_bytes().into()).boxed()
        }
        Wire::Two => vec(prop_oneof![Just(b';'), Just(b'='), any::<u8>()], 0..16)
            .prop_map(Text::from)
            .boxed(),
    }
}

fn spawn(wire: Wire) -> impl Strategy<Value = Spawn> {
    let bytes = move || text(wire).prop_map(Text::into_owned);
    let pairs = move || vec((bytes(), bytes()), 0..12);
    let app = (bytes(), any::<u32>(), vec(bytes(), 0..12), pairs());
    let apps =
        vec(app.prop_map(|(program, size, args, info)| App { program, size, args, info }), 1..4);
    (apps, pairs()).prop_map(|(apps, preput)| Spawn { apps, preput })
}

fn request(wire: Wire) -> impl Strategy<Value = Request<'static>> {
    let group = prop_oneof![
        Just(Group::World),
        Just(Group::Node),
        vec(0..99_u32, 1..9).prop_map(|ranks| Group::of(ranks.into_iter().map(Rank)))
    ];
    let parts = (
        text(wire),
        text(wire),
        text(wire),
        any::<i32>(),
        any::<bool>(),
        group,
        spawn(wire),
        any::<prop::sample::Index>(),
    );
    parts.prop_map(move |(a, b, c, number, flag, group, spawn, index)| {
        let (a, b) = (|| a.clone(), || b.clone());
        let mut requests = vec![
            Request::Kvsname,
            Request::Get { kvsname: a(), key: b() },
            Request::Barrier { group: Group::World, tag: None },
            Request::Publish { service: a(), port: b() },
            Request::Unpublish { service: a() },
            Request::Lookup { service: a() },
            Request::Spawn(spawn.into()),
            Request::Abort { code: number, message: a() },
            Request::Finalize,
        ];
        requests.extend(match wire {
            Wire::One => vec![
                Request::Init(Version(number as u8, flag.into())),
                Request::InitAck { pmiid: number as u32 },
                Request::Maxes,
                Request::Appnum,
                Request::UniverseSize,
                Request::Put { kvsname: a(), key: b(), value: c },
                Request::Barrier { group, tag: Some(number as u32) },
            ],
            Wire::Two => vec![
                Request::FullInit { rank: u32::try_from(number).ok().map(Rank), threaded: flag },
                Request::Put { kvsname: Text::default(), key: b(), value: c },
                Request::GetJobAttr { key: a() },
                Request::PutNodeAttr { key: a(), value: b() },
                Request::GetNodeAttr { key: a(), wait: flag },
                Request::Ring { left: a(), right: b() },
                Request::Connect { kvsname: a() },
                Request::Disconnect { kvsname: a() },
            ],
        });
        index.get(&requests).clone()
    })
}

fn reply(wire: Wire) -> impl Strategy<Value = Reply<'static>> {
    (text(wire), text(wire), any::<u32>(), any::<prop::sample::Index>()).prop_map(
        move |(a, b, n, index)| {
            let value = || Answer::Value(a.clone());
            let mut replies = vec![
                (Call::Get, value()),
                (Call::Get, Answer::Failed(a.clone())),
                (Call::Put, Answer::Done),
                (Call::Kvsname, value()),
                (Call::Lookup, value()),
                (Call::Spawn, Answer::Done),
                (Call::Barrier, Answer::Done),
            ];
            replies.extend(match wire {
                Wire::One => vec![
                    (Call::Init, Answer::Version(Version::V1_2)),
                    (Call::InitAck, Answer::Set("rank", n)),
                    (Call::Maxes, Answer::Maxes(Maxes { kvsname: n, key: n / 2, value: n / 3 })),
                    (Call::UniverseSize, Answer::Number(-i64::from(n))),
                    (Call::Barrier, Answer::Number(n.into())),
                ],
                Wire::Two => vec![
                    (
                        Call::FullInit,
                        Answer::Identity(
                            Identity { rank: Rank(n / 2), size: n, appnum: 1 },
                            Some(b.clone()),
                        ),
                    ),
                    (Call::GetNodeAttr, Answer::Absent),
                    (Call::Spawn, value()),
                    (Call::Ring, Answer::Ring(n, a.clone(), b)),
                ],
            });
            let (call, answer) = index.get(&replies).clone();
            Reply { call, answer }
        },
    )
}

fn envelope() -> impl Strategy<Value = Envelope<'static>> {
    let two = |thrid| Envelope { wire: Wire::Two, thrid };
    prop::sample::select(vec![Envelope::default(), two(None), two(Some(b"0x7f01"))])
}

/// Bytes that are nearly PMI, since random ones fail at the first byte.
fn nearly_pmi() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "cmd=",
        "mcmd=spawn\n",
        "endcmd\n",
        "put",
        "get_result",
        "spawn",
        "barrier_in",
        "totspawns=",
        "argcnt=",
        "ncmds=",
        "subcmd=",
        "argc=",
        "group=",
        "rc=",
        "key=",
        "=",
        " ",
        ";",
        ";;",
        "\n",
        ":",
        ",",
        "-",
        "0",
        "2",
        "4294967295",
        "12    ",
        "    30",
    ];
    vec(prop::sample::select(pieces.to_vec()), 0..30)
        .prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn requests_round_trip((envelope, request) in envelope().prop_flat_map(|e| (Just(e), request(e.wire)))) {
        let mut bytes = Vec::new();
        request.encode(envelope, &mut bytes);
        let frame = Frame::first(&bytes).unwrap();
        prop_assert_eq!(frame.length(), bytes.len());
        prop_assert_eq!(Request::decode(frame), Ok((envelope, request)));
    }

    #[test]
    fn replies_round_trip((envelope, reply) in envelope().prop_flat_map(|e| (Just(e), reply(e.wire)))) {
        let mut bytes = Vec::new();
        reply.encode(envelope, &mut bytes);
        prop_assert_eq!(Reply::decode(Frame::first(&bytes).unwrap()), Ok((envelope, reply)));
    }

    #[test]
    fn any_bytes_give_the_same_messages_and_error_in_any_chunking(bytes in nearly_pmi(), size in 1..9_usize) {
        let read = |size| {
            let (mut decoder, mut seen): (Decoder, _) = Default::default();
            let seen: &mut Vec<String> = &mut seen;
            let fed = bytes.chunks(size).try_for_each(|chunk| decoder.feed(chunk, |frame| {
                seen.push(format!("{:?} {:?}", Request::decode(frame), Reply::decode(frame)));
                ControlFlow::Continue(())
            }));
            (seen.clone(), fed)
        };
        prop_assert_eq!(read(size), read(usize::MAX));
    }

    #[test]
    fn binary_values_round_trip_and_never_grow_past_hex(data in vec(prop_oneof![Just(0), any::<u8>()], 0..300)) {
        let (text, mut decoded) = (binary::encode(&data), Vec::new());
        prop_assert!(text.len() <= 2 * data.len());
        prop_assert_eq!(binary::decode(&text, &mut decoded), Some(()));
        prop_assert_eq!(decoded, data);
    }

    #[test]
    fn mappings_round_trip(mut turns in vec((0..5_u32, 1..4_usize), 1..6), size in 1..900_usize) {
        turns[0].0 = 0;
        let round = turns.iter().flat_map(|&(node, ranks)| std::iter::repeat_n(NodeId(node), ranks));
        let nodes: Vec<NodeId> = round.cycle().take(size).collect();
        let text = mapping::encode(&nodes, 100).expect("one round fits");
        for (rank, &node) in nodes.iter().enumerate() {
            prop_assert_eq!(mapping::node_of(&text, Rank(rank as u32)), Some(node));
        }
    }
}

#[test]
fn both_paddings_of_the_length_are_read() {
    for bytes in [&b"14    cmd=job-getid;"[..], b"    14cmd=job-getid;"] {
        assert_eq!(Request::decode(Frame::first(bytes).unwrap()).unwrap().1, Request::Kvsname);
    }
}

#[test]
fn a_line_without_end_is_refused_before_it_fills_memory() {
    let mut decoder: Decoder = Decoder::default();

    let accepted =
        (0..).take_while(|_| decoder.feed(&[b'x'; 1024], |_| unreachable!()).is_ok()).count();

    assert_eq!(accepted * 1024, MAX_MESSAGE);
}

#[test]
fn a_few_bytes_cannot_ask_for_gigabytes_of_zeros() {
    assert_eq!(binary::decode(b"[4000000000]", &mut Vec::new()), None);
    assert_eq!(binary::decode(&b"[16000000]".repeat(99), &mut Vec::new()), None);
}

#[test]
fn hydras_newer_mapping_forms_are_read() {
    let nodes = |text: &str| {
        (0..5)
            .map(|rank| mapping::node_of(text.as_bytes(), Rank(rank)).map(|node| node.0))
            .collect::<Option<Vec<_>>>()
    };

    assert_eq!(nodes("(vector,(0,1,2),1)"), Some(vec![0, 0, 1, 0, 0]));
    assert_eq!(nodes("(vector,[(0,2,1)]x2,7)"), Some(vec![0, 1, 0, 1, 7]));
    assert_eq!(nodes("(vector,(0,0,0))"), None);
    assert_eq!(nodes(&format!("(vector,{})", "[".repeat(9999))), None);
}
