//! The calls of `pmi2.h`.

use std::ffi::c_int;

use pmisim_proto::settings::{SpawnInfo, Symbol};
use pmisim_proto::{Answer, Group, Request, Text, Version};

use crate::arguments::{Buffer, In, Nullable, Out, Str, Unused};
use crate::model::settings;
use crate::session::{self, Session, numbers};
use crate::spawn::{self, Keyval};
use crate::{FAIL, Result, export, pmi1};

/// The one call whose result is no error code.
#[unsafe(no_mangle)]
extern "C" fn PMI2_Initialized() -> c_int {
    (!settings().stubbed.contains(Symbol::PMI2_Initialized) && session::lock().is_some()).into()
}

export! {
    fn PMI2_Init(spawned: Out<c_int>, size: Out<c_int>, rank: Out<c_int>, appnum: Out<c_int>) {
        let mut guard = session::lock();
        let pmi = session::open(&mut guard, Version::V2)?;
        let identity = pmi.client.identity();
        spawned.set(pmi.is_spawned().into())?;
        size.count(identity.size).and(rank.count(identity.rank.0)).and(appnum.count(identity.appnum))
    }
    fn PMI2_Finalize() { session::finalize() }
    fn PMI2_Abort(_whole_job: c_int, message: Nullable<Str>) {
        session::abort(1, message.get().as_ref().map_or(Ok(&[][..]), Str::bytes)?)
    }
    // Calls take turns, so there is nothing to switch on.
    fn PMI2_Set_threaded(_threaded: c_int) { Ok(()) }

    fn PMI2_Job_GetId(jobid: Buffer, length: c_int) |pmi| { jobid.text(pmi.client.kvsname(), length) }
    fn PMI2_Job_GetRank(rank: Out<c_int>) |pmi| { rank.count(pmi.client.identity().rank.0) }
    fn PMI2_Info_GetSize(size: Out<c_int>) |pmi| { size.count(pmi.client.identity().size) }
    fn PMI2_Job_Connect(jobid: Str, _channel: Unused) |pmi| {
        pmi.call(Request::Connect { kvsname: jobid.bytes()?.into() }).map(drop)
    }
    fn PMI2_Job_Disconnect(jobid: Str) |pmi| {
        pmi.call(Request::Disconnect { kvsname: jobid.bytes()?.into() }).map(drop)
    }

    fn PMI2_KVS_Put(key: Str, value: Str) |pmi| {
        let (key, value) = (key.bytes()?, value.bytes()?);
        pmi.check(b"", key, value)?;
        pmi.call(Request::Put { kvsname: Text::default(), key: key.into(), value: value.into() }).map(drop)
    }
    fn PMI2_KVS_Fence() |pmi| { pmi.call(Request::Barrier { group: Group::World, tag: None }).map(drop) }
    fn PMI2_KVS_Get(jobid: Nullable<Str>, _source: c_int, key: Str, value: Buffer, room: c_int, length: Out<c_int>) |pmi| {
        let text = pmi1::get(pmi, jobid.get().as_ref().map_or(Ok(&[][..]), Str::bytes)?, key.bytes()?)?;
        let fitting = usize::try_from(room).unwrap_or(0).saturating_sub(1);
        if text.len() <= fitting || pmi.client.sends_lines() {
            return value.text(&text, room).and_then(|()| length.count(text.len() as u32));
        }
        // PMI-2 reports a short buffer by a negative length.
        value.text(&text[..fitting], room).and(length.set(-(text.len() as c_int)))
    }

    fn PMI2_Info_PutNodeAttr(key: Str, value: Str) |pmi| {
        let (key, value) = (key.bytes()?, value.bytes()?);
        pmi.check(b"", key, value)?;
        pmi.call(Request::PutNodeAttr { key: key.into(), value: value.into() }).map(drop)
    }
    fn PMI2_Info_GetNodeAttr(key: Str, value: Buffer, room: c_int, found: Out<c_int>, wait: c_int) |pmi| {
        let request = Request::GetNodeAttr { key: key.bytes()?.into(), wait: wait != 0 };
        attribute(pmi, request, &found, |text| value.text(text, room))
    }
    fn PMI2_Info_GetJobAttr(key: Str, value: Buffer, room: c_int, found: Out<c_int>) |pmi| {
        attribute(pmi, Request::GetJobAttr { key: key.bytes()?.into() }, &found, |text| value.text(text, room))
    }
    fn PMI2_Info_GetNodeAttrIntArray(key: Str, array: Out<c_int>, room: c_int, length: Out<c_int>, found: Out<c_int>) |pmi| {
        let request = Request::GetNodeAttr { key: key.bytes()?.into(), wait: false };
        attribute(pmi, request, &found, |text| fill_array(text, &array, room, &length))
    }
    fn PMI2_Info_GetJobAttrIntArray(key: Str, array: Out<c_int>, room: c_int, length: Out<c_int>, found: Out<c_int>) |pmi| {
        let request = Request::GetJobAttr { key: key.bytes()?.into() };
        attribute(pmi, request, &found, |text| fill_array(text, &array, room, &length))
    }

    fn PMI2_Nameserv_publish(service: Str, _info: Unused, port: Str) |pmi| {
        pmi.name_call(Request::Publish { service: service.bytes()?.into(), port: port.bytes()?.into() }).map(drop)
    }
    fn PMI2_Nameserv_lookup(service: Str, _info: Unused, port: Buffer, room: c_int) |pmi| {
        port.text(&pmi.name_call(Request::Lookup { service: service.bytes()?.into() })?, room)
    }
    fn PMI2_Nameserv_unpublish(service: Str, _info: Unused) |pmi| {
        pmi.name_call(Request::Unpublish { service: service.bytes()?.into() }).map(drop)
    }

    fn PMIX_Ring(value: Str, rank: Out<c_int>, size: Out<c_int>, left: Buffer, right: Buffer, room: c_int) |pmi| {
        let request = Request::Ring { left: value.bytes()?.into(), right: value.bytes()?.into() };
        let Answer::Ring(position, to_left, to_right) = pmi.call(request)? else { return Err(FAIL) };
        rank.count(position).and(size.count(pmi.client.identity().size))?;
        left.text(&to_left, room).and(right.text(&to_right, room))
    }

    fn PMI2_Job_Spawn(
        count: c_int,
        programs: In<Str>,
        argcs: Nullable<In<c_int>>,
        argvs: Nullable<In<In<Str>>>,
        sizes: In<c_int>,
        info_counts: Nullable<In<c_int>>,
        infos: Nullable<In<In<Keyval>>>,
        preput_count: c_int,
        preput: Nullable<In<Keyval>>,
        jobid: Nullable<Buffer>,
        room: c_int,
        errors: Nullable<Out<c_int>>,
    ) |pmi| {
        let lists = spawn::Lists { count, programs, argcs: argcs.get(), argvs: argvs.get(), sizes, info_counts: info_counts.get(), infos: infos.get() };
        let (read_info, read_preput): (spawn::Reader, spawn::Reader) = match settings().spawn_info {
            SpawnInfo::Records => (spawn::records, spawn::record_pointers),
            _ => (spawn::keyvals, spawn::keyvals),
        };
        let preput = preput.get().map_or(Ok(Vec::new()), |preput| read_preput(preput, preput_count))?;
        let name = pmi.spawn(&lists, read_info, preput, errors.get())?;
        jobid.get().filter(|_| room > 0).map_or(Ok(()), |jobid| jobid.text(&name, room))
    }
}

fn attribute(
    pmi: &mut Session,
    request: Request<'_>,
    found: &Out<c_int>,
    write: impl FnOnce(&[u8]) -> Result,
) -> Result {
    found.set(0)?;
    pmi.check(b"", request.key().unwrap_or_default(), b"")?;
    pmi.find(request)?.map_or(Ok(()), |text| write(&text).and_then(|()| found.set(1)))
}

fn fill_array(text: &[u8], array: &Out<c_int>, room: c_int, length: &Out<c_int>) -> Result {
    let numbers = numbers(text)?;
    array.fill(&numbers, room).and_then(|()| length.count(numbers.len() as u32))
}
