//! What a client makes of a reply, whatever its dialect.

use pmisim_proto::{Answer, Call, Reply};

use crate::message::frame;
use crate::transcript::{CLOSED, KILLED, SILENT};

pub(crate) fn decode(reply: &str) -> Option<Reply<'_>> {
    Reply::decode(frame(reply)?).ok().map(|decoded| decoded.1)
}

/// In words, which are the same for replies that mean the same.
pub(crate) fn meaning(reply: &str) -> String {
    let run = |run: &str| {
        let (times, reply) = run.split_once(" x ")?;
        Some(format!("{} x {}", times.parse::<u32>().ok()?, meaning_of_one(reply)))
    };
    let runs = reply.split(" | ").map(run).collect::<Option<Vec<_>>>();
    runs.map_or_else(|| meaning_of_one(reply), |runs| runs.join(", then "))
}

fn meaning_of_one(reply: &str) -> String {
    let Some(Reply { call, answer }) = decode(reply) else {
        return match reply {
            SILENT => "no reply".into(),
            CLOSED => "the connection is closed".into(),
            KILLED => "the rank is killed".into(),
            _ => format!("`{}`", reply.trim_end()),
        };
    };
    let text = |bytes| String::from_utf8_lossy(bytes);
    match (call, &answer) {
        (_, Answer::Failed(_) | Answer::Absent) => format!("{call} fails"),
        // Each server has its own names for jobs.
        (Call::Barrier | Call::Spawn | Call::Kvsname, _) | (_, Answer::Done | Answer::Set(..)) => {
            format!("{call} succeeds")
        }
        (_, Answer::Value(value)) => format!("{call} gives `{}`", text(value)),
        (_, Answer::Number(number)) => format!("{call} gives {number}"),
        (_, Answer::Version(version)) => format!("{call} gives {version}"),
        (_, Answer::Maxes(max)) => {
            format!("{call} gives {}, {}, {}", max.kvsname, max.key, max.value)
        }
        (_, Answer::Ring(place, left, right)) => {
            format!("{call} gives {place}, between `{}` and `{}`", text(left), text(right))
        }
        (_, Answer::Identity(own, spawner)) => {
            let (appnum, spawned) =
                (own.appnum.cast_signed(), spawner.as_ref().map_or("", |_| ", spawned"));
            format!("{call} gives rank {} of {}, program {appnum}{spawned}", own.rank, own.size)
        }
    }
}
