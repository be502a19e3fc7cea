//! Sets of ranks as people write and read them: `0-2,5`.

use std::fmt::{self, Write};
use std::ops::RangeInclusive;

use pmisim_proto::server::{Jobs, Party};
use pmisim_proto::{JobId, ProcessId};

use crate::input::InputError;

/// How many ranges, and how many jobs, a report lists before it only counts.
const SHOWN: usize = 4;

/// Ranks picked by a fault or a step. `3-` is rank 3 and all above.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<RangeInclusive<u32>>);

impl Ranges {
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let range = |part: &str| {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            let high = if high.trim().is_empty() { u32::MAX } else { high.trim().parse().ok()? };
            Some(low.trim().parse().ok()?..=high).filter(|range| !range.is_empty())
        };
        text.split(',').map(range).collect::<Option<_>>().map(Self).ok_or_else(|| {
            InputError::new(format_args!("`{text}` is not a list of ranks"))
                .about(text)
                .help("write it as in `2`, `0-3,8` or `1-`")
        })
    }

    #[inline]
    pub fn contains(&self, rank: u32) -> bool {
        self.0.iter().any(|range| range.contains(&rank))
    }

    /// The rank, if there is just one.
    pub fn single(&self) -> Option<u32> {
        let [range] = self.0.as_slice() else { return None };
        (range.start() == range.end()).then(|| *range.start())
    }

    /// Whether it names only ranks that a job of `size` lacks. An open range may well be empty.
    pub fn misses(&self, size: u32) -> bool {
        self.0.iter().all(|range| *range.start() >= size && *range.end() != u32::MAX)
    }

    /// The highest rank that is named outright.
    pub fn highest(&self) -> u32 {
        let named = |range: &RangeInclusive<u32>| {
            if *range.end() == u32::MAX { *range.start() } else { *range.end() }
        };
        self.0.iter().map(named).max().unwrap_or(0)
    }

    /// The ranks, with open ranges ending at a job of `size`.
    pub fn ranks(&self, size: u32) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(move |range| {
            *range.start()..=(*range.end()).min(size.max(self.highest() + 1) - 1)
        })
    }
}

impl From<u32> for Ranges {
    fn from(rank: u32) -> Self {
        Self(vec![rank..=rank])
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (i, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if i > 0 { "," } else { "" }, range.start())?;
            match *range.end() {
                u32::MAX => write!(f, "-")?,
                end if end > *range.start() => write!(f, "-{end}")?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// `rank 3` or `ranks 0-2,5` for ascending numbers, short however many there are.
pub(crate) fn fold(noun: &str, numbers: &[u32]) -> String {
    let mut text = format!("{noun}{} ", if numbers.len() == 1 { "" } else { "s" });
    let runs = numbers.chunk_by(|a, b| a + 1 == *b);
    let cut = runs.clone().nth(SHOWN + 1).is_some();
    for (i, run) in runs.take(if cut { SHOWN } else { SHOWN + 1 }).enumerate() {
        let comma = if i > 0 { "," } else { "" };
        _ = match run {
            [first, .., last] => write!(text, "{comma}{first}-{last}"),
            _ => write!(text, "{comma}{}", run[0]),
        };
    }
    if let (true, Some(last)) = (cut, numbers.last()) {
        _ = write!(text, ",...,{last} ({} in all)", numbers.len());
    }
    text
}

/// Names ascending processes: `ranks 0-2 and rank 1 of job 1`.
pub(crate) fn name_all(processes: &[ProcessId], jobs: &Jobs) -> String {
    let by_job: Vec<_> =
        processes.chunk_by(|a, b| jobs.seat(*a).job == jobs.seat(*b).job).collect();
    let name = |part: &&[ProcessId]| {
        let ranks: Vec<u32> = part.iter().map(|&process| jobs.identity(process).rank.0).collect();
        match jobs.seat(part[0]).job {
            JobId(0) => fold("rank", &ranks),
            job => format!("{} of job {job}", fold("rank", &ranks)),
        }
    };
    let mut names: Vec<String> = by_job.iter().take(SHOWN - 1).map(name).collect();
    if by_job.len() > names.len() {
        names.push(format!("ranks of {} more jobs", by_job.len() - names.len()));
    }
    names.join(" and ")
}

pub(crate) fn name(party: Party, jobs: &Jobs) -> String {
    match party {
        Party::Process(process) => name_all(&[process], jobs),
        Party::Proxy(link) => format!("the proxy of node {}", jobs.node_of_link(link)),
        Party::Root => "the root".to_owned(),
    }
}
