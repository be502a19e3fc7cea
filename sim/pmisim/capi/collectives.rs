//! Cray's collective calls, made of puts, a barrier and gets.

use std::ffi::c_int;

use pmisim_proto::settings::AllgatherOrder;
use pmisim_proto::{Group, Request, Text, binary};

use crate::arguments::{Buffer, In, Out};
use crate::model::settings;
use crate::session::{Session, found};
use crate::{ERR_INVALID_ARG, FAIL, Result, export};

export! {
    fn PMI_Allgather(own: In<u8>, all: Buffer, length: c_int) |pmi| {
        let room = own.items(length)?.len() * pmi.client.identity().size as usize;
        all.fill(&pmi.allgather(own.items(length)?)?, room)
    }
    fn PMI_Allgatherv(own: In<u8>, length: c_int, all: Buffer, lengths: In<c_int>) |pmi| {
        let lengths = lengths.items(pmi.client.identity().size.cast_signed())?;
        let room: i64 = lengths.iter().map(|&length| i64::from(length)).sum();
        all.fill(&pmi.allgather(own.items(length)?)?, room)
    }
    fn PMI_Bcast(buffer: Buffer, length: c_int) |pmi| {
        let (own, room) = (buffer.as_input(), usize::try_from(length).map_err(|_| ERR_INVALID_ARG)?);
        let sent = if pmi.client.identity().rank.0 == 0 { Some(own.items(length)?) } else { None };
        buffer.fill(&pmi.exchange(sent, 0..1)?, room)
    }
    fn PMI_Get_version_info(major: Out<c_int>, minor: Out<c_int>, revision: Out<c_int>) {
        major.set(2).and(minor.set(0)).and(revision.set(0))
    }
}

impl Session {
    fn allgather(&mut self, own: &[u8]) -> Result<Vec<u8>> {
        let ranks = 0..self.client.identity().size;
        match settings().allgather_order {
            AllgatherOrder::Reversed => self.exchange(Some(own), ranks.rev()),
            _ => self.exchange(Some(own), ranks),
        }
    }

    /// Offers `own`, and joins what `ranks` have offered. A rank's data is in pieces that each fit
    /// a value, and a piece that is not full is its last.
    fn exchange(
        &mut self,
        own: Option<&[u8]>,
        ranks: impl Iterator<Item = u32>,
    ) -> Result<Vec<u8>> {
        self.collectives += 1;
        let (round, size) = (self.collectives, (self.client.maxes().value as usize / 4).max(1));
        let key = |rank: u32, piece: usize| {
            Text::from(format!("pmi-{round}-{rank}-{piece}").into_bytes())
        };
        let own_rank = self.client.identity().rank.0;
        for (piece, data) in own
            .into_iter()
            .flat_map(|own| (0..=own.len() / size).map(move |piece| (piece, &own[piece * size..])))
        {
            // The dot keeps the value from being empty.
            let value = [b".", &binary::encode(&data[..data.len().min(size)])[..]].concat().into();
            self.ask(Request::Put { kvsname: Text::default(), key: key(own_rank, piece), value })
                .map_err(|_| FAIL)?;
        }
        self.ask(Request::Barrier { group: Group::World, tag: None }).map_err(|_| FAIL)?;
        let mut all = Vec::new();
        for rank in ranks {
            for piece in 0.. {
                let value = found(
                    self.ask(Request::Get { kvsname: Text::default(), key: key(rank, piece) }),
                )?
                .ok_or(FAIL)?;
                let mut data = Vec::new();
                value
                    .strip_prefix(b".")
                    .and_then(|text| binary::decode(text, &mut data))
                    .ok_or(FAIL)?;
                all.extend_from_slice(&data);
                if data.len() < size {
                    break;
                }
            }
        }
        Ok(all)
    }
}
