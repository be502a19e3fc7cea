//! Makes a spawn request of the parallel arrays that C passes.

use std::ffi::c_int;

use pmisim_proto::server::MAX_PROCESSES;
use pmisim_proto::{Answer, App, Request, Spawn};

use crate::arguments::{In, Out, Str};
use crate::session::Session;
use crate::{ERR_INVALID_ARG, Result};

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// Reads so many keys and values, in one of the forms that libraries have for them.
pub type Reader = fn(In<Keyval>, c_int) -> Result<Pairs>;

#[repr(C)]
pub struct Keyval {
    key: Str,
    value: Str,
}

/// `MPID_Info`. Libraries take these as arrays, and do not follow `next`.
#[repr(C)]
struct Record {
    header: [c_int; 3],
    next: In<Record>,
    pair: Keyval,
}

impl Keyval {
    fn read(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        Ok((self.key.bytes()?.into(), self.value.bytes()?.into()))
    }
}

pub fn keyvals(pairs: In<Keyval>, count: c_int) -> Result<Pairs> {
    pairs.items(count)?.iter().map(Keyval::read).collect()
}

pub fn records(pairs: In<Keyval>, count: c_int) -> Result<Pairs> {
    pairs.cast::<Record>().items(count)?.iter().map(|record| record.pair.read()).collect()
}

pub fn record_pointers(pairs: In<Keyval>, count: c_int) -> Result<Pairs> {
    pairs
        .cast::<In<Record>>()
        .items(count)?
        .iter()
        .map(|record| record.items(1)?[0].pair.read())
        .collect()
}

/// Arrays with an item for each of `count` programs.
pub struct Lists {
    pub count: c_int,
    pub programs: In<Str>,
    /// Without these, each list of arguments ends with a null pointer.
    pub argcs: Option<In<c_int>>,
    pub argvs: Option<In<In<Str>>>,
    pub sizes: In<c_int>,
    pub info_counts: Option<In<c_int>>,
    pub infos: Option<In<In<Keyval>>>,
}

impl Lists {
    fn item<T: Copy>(&self, list: Option<In<T>>, at: usize) -> Result<Option<T>> {
        list.map(|list| Ok(list.items(self.count)?[at])).transpose()
    }

    fn app(&self, at: usize, read_info: Reader) -> Result<App> {
        let args = match (self.item(self.argvs, at)?, self.item(self.argcs, at)?) {
            (Some(argv), Some(argc)) => argv.items(argc)?.to_vec(),
            (argv, _) => argv.into_iter().flat_map(In::until_null).collect(),
        };
        let info = self.item(self.infos, at)?.zip(self.item(self.info_counts, at)?);
        Ok(App {
            program: self.programs.items(self.count)?[at].bytes()?.into(),
            size: self.sizes.items(self.count)?[at].try_into().map_err(|_| ERR_INVALID_ARG)?,
            args: args.iter().map(|arg| arg.bytes().map(Vec::from)).collect::<Result<_>>()?,
            info: info.map_or(Ok(Vec::new()), |(info, count)| read_info(info, count))?,
        })
    }
}

impl Session {
    /// Gives the new job's name, if the server tells it.
    pub fn spawn(
        &mut self,
        lists: &Lists,
        read_info: Reader,
        preput: Pairs,
        errors: Option<Out<c_int>>,
    ) -> Result<Vec<u8>> {
        let apps: Vec<App> = (0..lists.count.max(0) as usize)
            .map(|at| lists.app(at, read_info))
            .collect::<Result<_>>()?;
        let size: u64 = apps.iter().map(|app| u64::from(app.size)).sum();
        let pairs = apps
            .iter()
            .flat_map(|app| &app.info)
            .chain(&preput)
            .flat_map(|pair| [&pair.0, &pair.1]);
        let texts = apps.iter().flat_map(|app| app.args.iter().chain([&app.program])).chain(pairs);
        let has_newline = texts.flatten().any(|&byte| byte == b'\n');
        if !(1..=MAX_PROCESSES.into()).contains(&size) || self.client.sends_lines() && has_newline {
            return Err(ERR_INVALID_ARG);
        }
        let answer = self.call(Request::Spawn(Spawn { apps, preput }.into()));
        let codes = vec![answer.as_ref().err().copied().unwrap_or(0); size as usize];
        errors.map_or(Ok(()), |errors| errors.fill(&codes, codes.len()))?;
        Ok(if let Answer::Value(name) = answer? { name.into_owned() } else { Vec::new() })
    }
}
