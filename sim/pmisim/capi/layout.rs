//! Who runs where: the clique, and Cray's calls on nodes and programs.

use std::ffi::c_int;
use std::ops::Range;

use pmisim_proto::wire::Wire;
use pmisim_proto::{Rank, Request, mapping};

use crate::arguments::Out;
use crate::session::{Session, found, numbers};
use crate::{ERR_INVALID_ARG, FAIL, Result, export};

/// The job attribute in which a model tells its library the size of each program.
const APP_SIZES: &[u8] = b"appSizes";

export! {
    fn PMI_Get_numpes_on_smp(count: Out<c_int>) |pmi| { count.count(pmi.clique()?.len() as u32) }
    fn PMI_Get_pes_on_smp(ranks: Out<c_int>, length: c_int) |pmi| { ranks.fill(&pmi.clique()?, length) }
    fn PMI_Get_numpes_in_app_on_smp(count: Out<c_int>) |pmi| { count.count(pmi.clique_in_app()?.len() as u32) }
    fn PMI_Get_pes_in_app_on_smp(ranks: Out<c_int>, length: c_int) |pmi| { ranks.fill(&pmi.clique_in_app()?, length) }
    fn PMI_Get_nid(rank: c_int, node: Out<c_int>) |pmi| { node.set(*pmi.nodes()?.get(rank as usize).ok_or(ERR_INVALID_ARG)?) }
    fn PMI_Get_nidlist_ptr(nodes: Out<*const c_int>) |pmi| { nodes.set(pmi.nodes()?.as_ptr()) }
    fn PMI_Get_num_apps(count: Out<c_int>) |pmi| { count.count(pmi.apps()?.len() as u32) }
    fn PMI_Get_app_size(appnum: c_int, size: Out<c_int>) |pmi| { size.count(pmi.app(appnum)?.len() as u32) }
    fn PMI_CRAY_Get_app_size(appnum: c_int, size: Out<c_int>) |pmi| { size.count(pmi.app(appnum)?.len() as u32) }
    fn PMI_Get_base_rank_in_app(appnum: c_int, rank: Out<c_int>) |pmi| { rank.set(pmi.app(appnum)?.start) }
    fn PMI_Get_rank_in_app(rank: Out<c_int>) |pmi| { rank.set(pmi.rank() - pmi.own_app()?.start) }
}

impl Session {
    fn rank(&self) -> c_int {
        self.client.identity().rank.0.cast_signed()
    }

    fn job_attr(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.client.select(Wire::Two);
        found(self.ask(Request::GetJobAttr { key: key.into() }))
    }

    /// Each rank's node. With no mapping, each has its own.
    fn nodes(&mut self) -> Result<&'static [c_int]> {
        if let Some(nodes) = self.nodes {
            return Ok(nodes);
        }
        let mapping = self.job_attr(mapping::KEY)?;
        let node = |rank| {
            mapping.as_ref().map_or(Some(rank), |text| Some(mapping::node_of(text, Rank(rank))?.0))
        };
        let nodes = (0..self.client.identity().size)
            .map(|rank| node(rank).map(u32::cast_signed).ok_or(FAIL));
        Ok(self.nodes.insert(nodes.collect::<Result<Vec<_>>>()?.leak()))
    }

    /// The ranks on this node.
    pub fn clique(&mut self) -> Result<Vec<c_int>> {
        let nodes = self.nodes()?;
        let own = nodes.get(self.rank() as usize).ok_or(FAIL)?;
        Ok((0..).zip(nodes).filter(|(_, node)| *node == own).map(|(rank, _)| rank).collect())
    }

    fn clique_in_app(&mut self) -> Result<Vec<c_int>> {
        let app = self.own_app()?;
        Ok(self.clique()?.into_iter().filter(|rank| app.contains(rank)).collect())
    }

    /// The ranks of each program.
    fn apps(&mut self) -> Result<Vec<Range<c_int>>> {
        let sizes = numbers(&self.job_attr(APP_SIZES)?.ok_or(FAIL)?)?.into_iter();
        Ok(sizes
            .scan(0, |end: &mut c_int, size| {
                Some(std::mem::replace(end, end.saturating_add(size))..*end)
            })
            .collect())
    }

    fn app(&mut self, appnum: c_int) -> Result<Range<c_int>> {
        self.apps()?.get(appnum as usize).cloned().ok_or(ERR_INVALID_ARG)
    }

    fn own_app(&mut self) -> Result<Range<c_int>> {
        self.apps()?.into_iter().find(|app| app.contains(&self.rank())).ok_or(FAIL)
    }
}
