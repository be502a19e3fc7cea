//! The calls of `pmi.h`.

use std::ffi::c_int;

use pmisim_proto::{Group, Request, Version};

use crate::arguments::{Buffer, In, Nullable, Out, Str, Unused};
use crate::model::settings;
use crate::session::{self, Session, numbers};
use crate::spawn::{self, Keyval};
use crate::{FAIL, Result, export};

/// The longest port, with its NUL. `PMI_Lookup_name` takes no length, and this is MPI's least.
const PORT_MAX: usize = 256;

export! {
    fn PMI_Init(spawned: Out<c_int>) {
        spawned.set(session::open(&mut session::lock(), Version::V1_1)?.is_spawned().into())
    }
    fn PMI_Initialized(initialized: Out<c_int>) { initialized.set(session::lock().is_some().into()) }
    fn PMI_Finalize() { session::finalize() }
    fn PMI_Abort(code: c_int, message: Nullable<Str>) {
        session::abort(code, message.get().as_ref().map_or(Ok(&[][..]), Str::bytes)?)
    }

    fn PMI_Get_rank(rank: Out<c_int>) |pmi| { rank.count(pmi.client.identity().rank.0) }
    fn PMI_Get_size(size: Out<c_int>) |pmi| { size.count(pmi.client.identity().size) }
    fn PMI_Get_appnum(appnum: Out<c_int>) |pmi| { appnum.count(pmi.client.identity().appnum) }
    fn PMI_Get_universe_size(size: Out<c_int>) |pmi| {
        size.set(pmi.find(Request::UniverseSize)?.map_or(Ok(-1), |text| numbers(&text).map(|all| all[0]))?)
    }
    fn PMI_Get_id(id: Buffer, length: c_int) |pmi| { id.text(short_id(pmi), length) }
    fn PMI_Get_kvs_domain_id(id: Buffer, length: c_int) |pmi| { id.text(short_id(pmi), length) }
    fn PMI_Get_id_length_max(length: Out<c_int>) { length.count(settings().id_max) }
    fn PMI_Get_clique_size(size: Out<c_int>) |pmi| { size.count(pmi.clique()?.len() as u32) }
    fn PMI_Get_clique_ranks(ranks: Out<c_int>, length: c_int) |pmi| { ranks.fill(&pmi.clique()?, length) }

    fn PMI_KVS_Get_my_name(kvsname: Buffer, length: c_int) |pmi| { kvsname.text(pmi.client.kvsname(), length) }
    fn PMI_KVS_Get_name_length_max(length: Out<c_int>) |pmi| { length.count(pmi.client.maxes().kvsname) }
    fn PMI_KVS_Get_key_length_max(length: Out<c_int>) |pmi| { length.count(pmi.client.maxes().key) }
    fn PMI_KVS_Get_value_length_max(length: Out<c_int>) |pmi| { length.count(pmi.client.maxes().value) }
    fn PMI_KVS_Put(kvsname: Str, key: Str, value: Str) |pmi| {
        let (kvsname, key, value) = (kvsname.bytes()?, key.bytes()?, value.bytes()?);
        pmi.check(kvsname, key, value)?;
        pmi.call(Request::Put { kvsname: kvsname.into(), key: key.into(), value: value.into() }).map(drop)
    }
    // A put has gone to the server already.
    fn PMI_KVS_Commit(kvsname: Str) |pmi| { pmi.check(kvsname.bytes()?, b"-", b"") }
    fn PMI_Barrier() |pmi| { pmi.call(Request::Barrier { group: Group::World, tag: None }).map(drop) }
    fn PMI_KVS_Get(kvsname: Str, key: Str, value: Buffer, length: c_int) |pmi| {
        value.text(&get(pmi, kvsname.bytes()?, key.bytes()?)?, length)
    }

    fn PMI_Publish_name(service: Str, port: Str) |pmi| {
        pmi.name_call(Request::Publish { service: service.bytes()?.into(), port: port.bytes()?.into() }).map(drop)
    }
    fn PMI_Unpublish_name(service: Str) |pmi| {
        pmi.name_call(Request::Unpublish { service: service.bytes()?.into() }).map(drop)
    }
    fn PMI_Lookup_name(service: Str, port: Buffer) |pmi| {
        port.text(&pmi.name_call(Request::Lookup { service: service.bytes()?.into() })?, PORT_MAX)
    }

    fn PMI_Spawn_multiple(
        count: c_int,
        programs: In<Str>,
        argvs: Nullable<In<In<Str>>>,
        sizes: In<c_int>,
        info_counts: Nullable<In<c_int>>,
        infos: Nullable<In<In<Keyval>>>,
        preput_count: c_int,
        preput: Nullable<In<Keyval>>,
        errors: Nullable<Out<c_int>>,
    ) |pmi| {
        let lists = spawn::Lists { count, programs, argcs: None, argvs: argvs.get(), sizes, info_counts: info_counts.get(), infos: infos.get() };
        let preput = preput.get().map_or(Ok(Vec::new()), |preput| spawn::keyvals(preput, preput_count))?;
        pmi.spawn(&lists, spawn::keyvals, preput, errors.get()).map(drop)
    }

    // PMI-1.1 dropped these. Some libraries still export them, and no model has more than their names.
    fn PMI_KVS_Create(_kvsname: Buffer, _length: c_int) { Err(FAIL) }
    fn PMI_KVS_Destroy(_kvsname: Str) { Err(FAIL) }
    fn PMI_KVS_Iter_first(_kvsname: Str, _key: Buffer, _key_length: c_int, _value: Buffer, _length: c_int) { Err(FAIL) }
    fn PMI_KVS_Iter_next(_kvsname: Str, _key: Buffer, _key_length: c_int, _value: Buffer, _length: c_int) { Err(FAIL) }
    fn PMI_Parse_option(_count: c_int, _words: Unused, _parsed: Unused, _pairs: Unused, _size: Unused) { Err(FAIL) }
    fn PMI_Args_to_keyval(_count: Unused, _words: Unused, _pairs: Unused, _size: Unused) { Err(FAIL) }
    fn PMI_Free_keyvals(_pairs: Unused, _size: c_int) { Err(FAIL) }
    fn PMI_Get_options(_text: Unused, _length: Unused) { Err(FAIL) }
}

pub fn get(pmi: &mut Session, kvsname: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    pmi.check(kvsname, key, b"")?;
    pmi.find(Request::Get { kvsname: kvsname.into(), key: key.into() })?
        .ok_or(settings().absent_key_code)
}

/// As much of the end of the job's name as an id has room for.
fn short_id(pmi: &Session) -> &[u8] {
    let name = pmi.client.kvsname();
    &name[name.len().saturating_sub(settings().id_max as usize - 1)..]
}
