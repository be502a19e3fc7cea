//! The names in which C libraries and their headers differ.

use super::Settings;
use super::values::{Invalid, List, Value, matches};
use crate::wire::Wire;
use crate::{Call, hash};

macro_rules! symbols {
    (standard { $($standard:ident)* } extensions { $($extension:ident)* }) => {
        /// A call, macro or type of the C interface.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, non_camel_case_types, reason = "these are C's names")]
        pub enum Symbol { $($standard,)* $($extension,)* }

        impl Symbol {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$standard,)* $(Self::$extension,)*];
            const STANDARD: usize = [$(Self::$standard),*].len();

            /// Its name in C.
            pub fn name(self) -> &'static str {
                const NAMES: &[&str] = &[$(stringify!($standard),)* $(stringify!($extension),)*];
                NAMES[self as usize]
            }
        }
    };
}

symbols! {
    standard {
        PMI_Init PMI_Initialized PMI_Finalize PMI_Abort PMI_Get_rank PMI_Get_size PMI_Get_appnum
        PMI_Get_universe_size PMI_Barrier PMI_KVS_Get_my_name PMI_KVS_Get_name_length_max
        PMI_KVS_Get_key_length_max PMI_KVS_Get_value_length_max PMI_KVS_Put PMI_KVS_Commit
        PMI_KVS_Get PMI_Publish_name PMI_Unpublish_name PMI_Lookup_name PMI_Spawn_multiple
        PMI_Get_id PMI_Get_kvs_domain_id PMI_Get_id_length_max PMI_Get_clique_size
        PMI_Get_clique_ranks PMI2_Init PMI2_Initialized PMI2_Finalize PMI2_Abort PMI2_Job_Spawn
        PMI2_Job_GetId PMI2_Job_GetRank PMI2_Job_Connect PMI2_Job_Disconnect PMI2_Info_GetSize
        PMI2_KVS_Put PMI2_KVS_Fence PMI2_KVS_Get PMI2_Info_GetNodeAttr
        PMI2_Info_GetNodeAttrIntArray PMI2_Info_PutNodeAttr PMI2_Info_GetJobAttr
        PMI2_Info_GetJobAttrIntArray PMI2_Nameserv_publish PMI2_Nameserv_lookup
        PMI2_Nameserv_unpublish PMI2_Set_threaded PMI2_keyval_t PMI2_SUCCESS PMI2_FAIL
        PMI2_ERR_INIT PMI2_ERR_NOMEM PMI2_ERR_INVALID_ARG PMI2_ERR_INVALID_KEY
        PMI2_ERR_INVALID_KEY_LENGTH PMI2_ERR_INVALID_VAL PMI2_ERR_INVALID_VAL_LENGTH
        PMI2_ERR_INVALID_LENGTH PMI2_ERR_INVALID_NUM_ARGS PMI2_ERR_INVALID_ARGS
        PMI2_ERR_INVALID_NUM_PARSED PMI2_ERR_INVALID_KEYVALP PMI2_ERR_INVALID_SIZE
        PMI2_ERR_OTHER PMIX_Ring
    }
    extensions {
        PMI_KVS_Create PMI_KVS_Destroy PMI_KVS_Iter_first PMI_KVS_Iter_next PMI_Parse_option
        PMI_Args_to_keyval PMI_Free_keyvals PMI_Get_options PMI_Get_version_info PMI_Allgather
        PMI_Allgatherv PMI_Bcast PMI_Get_rank_in_app PMI_Get_base_rank_in_app PMI_Get_app_size
        PMI_Get_num_apps PMI_Get_numpes_in_app_on_smp PMI_Get_pes_in_app_on_smp
        PMI_Get_numpes_on_smp PMI_Get_pes_on_smp PMI_Get_nid PMI_Get_nidlist_ptr
        PMI_CRAY_Get_app_size PMI_ERR_INVALID_KVS
    }
}

impl Symbol {
    /// The interface that it belongs to.
    pub fn api(self) -> Wire {
        if self.name().starts_with("PMI_") { Wire::One } else { Wire::Two }
    }

    /// Whether it is a function, and not a macro or a type.
    pub fn is_call(self) -> bool {
        self.name().contains(char::is_lowercase) && !self.name().ends_with("_t")
    }

    /// The function with which a C program makes a call.
    pub(crate) fn of(call: Call, api: Wire) -> Option<Self> {
        let (one, two) = match call {
            Call::Init => (Some(Self::PMI_Init), Self::PMI2_Init),
            Call::Get => (Some(Self::PMI_KVS_Get), Self::PMI2_KVS_Get),
            Call::Put => (Some(Self::PMI_KVS_Put), Self::PMI2_KVS_Put),
            Call::Barrier => (Some(Self::PMI_Barrier), Self::PMI2_KVS_Fence),
            Call::Kvsname => (Some(Self::PMI_KVS_Get_my_name), Self::PMI2_Job_GetId),
            Call::UniverseSize => (Some(Self::PMI_Get_universe_size), Self::PMI2_Info_GetJobAttr),
            Call::GetJobAttr => (Some(Self::PMI_KVS_Get), Self::PMI2_Info_GetJobAttr),
            Call::PutNodeAttr => (None, Self::PMI2_Info_PutNodeAttr),
            Call::GetNodeAttr => (None, Self::PMI2_Info_GetNodeAttr),
            Call::Publish => (Some(Self::PMI_Publish_name), Self::PMI2_Nameserv_publish),
            Call::Unpublish => (Some(Self::PMI_Unpublish_name), Self::PMI2_Nameserv_unpublish),
            Call::Lookup => (Some(Self::PMI_Lookup_name), Self::PMI2_Nameserv_lookup),
            Call::Spawn => (Some(Self::PMI_Spawn_multiple), Self::PMI2_Job_Spawn),
            Call::Ring => (None, Self::PMIX_Ring),
            Call::Connect => (None, Self::PMI2_Job_Connect),
            Call::Disconnect => (None, Self::PMI2_Job_Disconnect),
            Call::Abort => (Some(Self::PMI_Abort), Self::PMI2_Abort),
            Call::Finalize => (Some(Self::PMI_Finalize), Self::PMI2_Finalize),
            _ => return None,
        };
        if api == Wire::One { one } else { Some(two) }
    }
}

/// Some symbols, written as their names. `*` ends a prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbols {
    written: List<String>,
    members: u128,
}

const _: () = assert!(Symbol::ALL.len() <= u128::BITS as usize);

impl Symbols {
    /// Whether `symbol` is one of them.
    #[inline]
    pub fn contains(&self, symbol: Symbol) -> bool {
        self.members >> symbol as u32 & 1 == 1
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.members == 0
    }
}

impl Value for Symbols {
    const IS_LIST: bool = true;

    fn parse(text: &str) -> Result<Self, Invalid> {
        let (written, mut members) = (List::<String>::parse(text)?, 0);
        let names = || Symbol::ALL.iter().map(|symbol| symbol.name());
        for pattern in &written.0 {
            let found = names().enumerate().filter(|(_, name)| matches(pattern, name));
            match found.fold(0, |found, (bit, _)| found | 1_u128 << bit) {
                0 => return Err(Invalid::unknown("symbol", pattern, names())),
                found => members |= found,
            }
        }
        Ok(Self { written, members })
    }

    fn show(&self) -> String {
        self.written.show()
    }
}

impl Settings {
    /// Whether the library has other calls than the standard ones, or stubs some.
    pub fn changes_calls(&self) -> bool {
        !(self.absent.is_empty() && self.extensions.is_empty() && self.stubbed.is_empty())
    }

    /// A number by which a server with a private wire tells its own library from another model's.
    pub(crate) fn library_number(&self) -> u32 {
        let sets =
            [&self.absent, &self.extensions, &self.stubbed].map(|set| set.members.to_le_bytes());
        (hash(0, sets.as_flattened()) % 1_000_000) as u32
    }

    /// Whether the library, or for a macro or type its header, has `symbol`.
    #[inline]
    pub fn has(&self, symbol: Symbol) -> bool {
        let is_standard = (symbol as usize) < Symbol::STANDARD;
        (is_standard || self.extensions.contains(symbol)) && !self.absent.contains(symbol)
    }
}
