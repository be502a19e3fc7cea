//! The mechanisms in which launchers and their libraries differ. A vendor model is a choice of
//! these.
//!
//! Every setting has a name and a text form, in which a list has one item a line.

mod choices;
mod limits;
mod replies;
mod rules;
mod symbols;
mod template;
mod values;

pub use choices::*;
pub(crate) use replies::Form;
pub use replies::Replies;
pub use rules::Rules;
pub use symbols::{Symbol, Symbols};
pub use template::{Definitions, placeholders};
pub(crate) use template::{Hole, Template};
use values::Value;
pub use values::{Invalid, Limit, List, Own, Takes};

use crate::{Maxes, Status, Version};

/// One setting, as text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its name in files.
    pub name: String,
    /// Its value.
    pub text: String,
    /// Whether the value is a list.
    pub is_list: bool,
}

macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $field:ident: $type:ty = $reference:expr,)*) => {
        /// How a launcher and its library behave. The default is a correct pair.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $field: $type,)*
            /// The fields of replies, where they differ from the usual ones.
            pub replies: Replies,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $reference,)* replies: Replies::default() }
            }
        }

        impl Settings {
            /// Sets one setting from its text.
            pub fn set(&mut self, name: &str, text: &str) -> Result<(), Invalid> {
                match &*name.to_ascii_lowercase().replace('-', "_") {
                    $(stringify!($field) => self.$field = Value::parse(text)?,)*
                    _ if name.contains('.') => self.replies.set(name, text)?,
                    _ => {
                        let names = [$(stringify!($field)),*].map(|name| name.replace('_', "-"));
                        return Err(Invalid::unknown("setting", name, names));
                    }
                }
                Ok(())
            }

            /// Each setting's name, the texts that it can choose from, and what else it takes.
            /// Reply layouts are not among them.
            pub fn choices() -> Vec<(String, Vec<String>, Takes)> {
                vec![$((
                    stringify!($field).replace('_', "-"),
                    <$type>::choices().iter().map(Value::show).collect(),
                    <$type>::TAKES,
                ),)*]
            }

            /// Every setting.
            pub fn entries(&self) -> Vec<Entry> {
                let entry = |field: &str, text, is_list| {
                    Entry { name: field.replace('_', "-"), text, is_list }
                };
                let mut entries = vec![
                    $(entry(stringify!($field), self.$field.show(), <$type>::IS_LIST),)*
                ];
                entries.extend(self.replies.entries());
                entries
            }
        }
    };
}

settings! {
    /// Whether programs may speak to the server themselves, or only through the library.
    wire: Access = Access::Public,
    /// The versions that `init` may ask for. The answer is the highest of that major version.
    versions: List<Version> = List(Version::ALL.into()),
    /// What follows when `init` asks for another minor version of one of those.
    other_minor: Reaction = Reaction::Accept,
    /// What follows when it asks for another major version.
    other_major: Reaction = Reaction::Refuse,
    /// When a process may call `init`.
    init: Init = Init::Required,
    /// What a connection is good for after `finalize`.
    after_finalize: AfterFinalize = AfterFinalize::Refused,

    /// How PMI-1 requests are cut out of what the proxy reads.
    reading: Reading = Reading::Stream,
    /// The most bytes in one read, if reading is `first-line`.
    read_size: Limit = Limit::NONE,
    /// What a space does in a PMI-1 value.
    spaces: Separator = Separator::Kept,
    /// What a semicolon does in a PMI-2 value.
    semicolons: Separator = Separator::Kept,
    /// What a backslash does in a PMI-1 value.
    backslashes: Backslashes = Backslashes::Kept,
    /// What an equals sign does in a PMI-1 key.
    key_equals: KeyEquals = KeyEquals::Kept,
    /// What becomes of a last PMI-2 field that no semicolon ends.
    unended_field: UnendedField = UnendedField::Kept,
    /// Which values of `wait` make a get of a node attribute wait.
    wait_flag: WaitFlag = WaitFlag::AnyCase,
    /// What follows a field with an empty value.
    empty_value: Reaction = Reaction::Accept,
    /// What follows a PMI-2 request with no field but its command.
    bare_request: Reaction = Reaction::Accept,
    /// What follows a request in which a needed field is missing or makes no sense.
    bad_field: Reaction = Reaction::Disconnect,
    /// Exceptions to that, and further needed fields: `v1 get key: root-crashes`.
    missing_fields: Rules = Rules::default(),
    /// What follows a command that PMI does not have.
    unknown_command: Reaction = Reaction::Disconnect,
    /// The commands that the server lacks, and what follows each: `v2 ring: teardown`.
    missing_commands: Rules = Rules::default(),
    /// What follows bytes that do not start as a request does.
    bad_bytes: Reaction = Reaction::Disconnect,
    /// What follows when a connection ends in the middle of a request.
    half_request: Reaction = Reaction::Disconnect,

    /// Where a PMI-2 reply's length stands in its header.
    length_header: LengthHeader = LengthHeader::Left,
    /// Whether PMI-2 replies name the thread that asked.
    thread_ids: ThreadIds = ThreadIds::Echoed,

    /// The advertised size of a buffer for a job's name.
    kvsname_max: u32 = 256,
    /// The advertised size of a buffer for a key.
    key_max: u32 = 64,
    /// The advertised size of a buffer for a value.
    value_max: u32 = 1024,
    /// The most bytes that a key can really have.
    longest_key: Limit = Limit(63),
    /// The most bytes that a value can really have.
    longest_value: Limit = Limit(1023),
    /// What a put past those limits does.
    overlong: Overlong = Overlong::Refused,
    /// The most bytes of a whole reply. The proxy fails an assertion on a longer one, and dies.
    longest_reply: Limit = Limit::NONE,

    /// When a put can be read on its own node.
    local_visibility: LocalVisibility = LocalVisibility::AtOnce,
    /// When a put can be read on other nodes.
    remote_visibility: RemoteVisibility = RemoteVisibility::OnEntry,
    /// Who serves PMI-2's puts, fences and gets.
    pmi2_store: Pmi2Store = Pmi2Store::Proxy,
    /// A proxy that holds this many new keys sends them to the root, without waiting for a barrier.
    flush_after: Limit = Limit::NONE,
    /// The most keys that the root has room for in one such flush or barrier. It crashes on more.
    longest_flush: Limit = Limit::NONE,
    /// What a second put of a key does.
    rewrite: Rewrite = Rewrite::LastWins,
    /// What it does under PMI-2, if that is not the `same`.
    pmi2_rewrite: Option<Rewrite> = None,
    /// What a second put of a node attribute does.
    attr_rewrite: Rewrite = Rewrite::LastWins,
    /// Which gets of an absent key wait for a put.
    absent_key: AbsentKey = AbsentKey::Fails,
    /// What the store's name in a put or get is good for.
    kvsname: Kvsname = Kvsname::Honoured,
    /// PMI-1 puts and node attributes are refused if their key starts with this.
    reserved_prefix: String = String::new(),
    /// Keys that start with this stay on their node.
    local_prefix: String = String::new(),
    /// The keys that the server defines, as `KEY=VALUE`.
    defined_keys: Definitions = Definitions::mapping(),
    /// The job attributes, likewise.
    job_attrs: Definitions = Definitions::mapping(),
    /// What a get of any other job attribute does.
    absent_job_attr: AbsentJobAttr = AbsentJobAttr::Fails,
    /// How `PMI_process_mapping` is written.
    mapping: Mapping = Mapping::Shortened,
    /// How it numbers the nodes.
    mapping_nodes: MappingNodes = MappingNodes::PerJob,
    /// The universe size.
    universe_size: UniverseSize = UniverseSize::Unknown,

    /// How a proxy tells that its ranks have entered a barrier.
    barrier: Barrier = Barrier::ByRank,
    /// What it makes of a send that has carried its entry to the root.
    send_check: SendCheck = SendCheck::Succeeds,
    /// What follows a barrier whose group lacks the caller, or has a rank that the job lacks.
    bad_group: Reaction = Reaction::Refuse,
    /// What follows a barrier whose group lists one rank.
    lone_group: Reaction = Reaction::Accept,
    /// When a PMI-2 fence is answered.
    fence: Fence = Fence::Waits,
    /// What the root counts to tell that a fence which returned at once is complete.
    fence_count: FenceCount = FenceCount::PerJob,
    /// How it tells apart the ranks that have passed such a fence.
    fence_identity: FenceIdentity = FenceIdentity::Rank,
    /// What follows a PMI-2 get of an absent key by a rank that has passed no such fence.
    unfenced_get: Reaction = Reaction::Accept,

    /// What a second publish of a name does.
    republish: Rewrite = Rewrite::Refused,
    /// What follows an unpublish of an unknown name.
    unpublish_absent: Reaction = Reaction::Refuse,

    /// How ranks are dealt to nodes.
    placement: Placement = Placement::Continued,
    /// Which rank a proxy tells each process that it has.
    numbering: Numbering = Numbering::AsDealt,
    /// When a spawn is answered.
    spawn_reply: SpawnReply = SpawnReply::AfterLaunch,
    /// What follows when a spawned program cannot be started.
    failed_spawn: FailedSpawn = FailedSpawn::KillsChildren,
    /// What a proxy does once all of its ranks have ended.
    idle_proxy: IdleProxy = IdleProxy::Stays,

    /// What follows when a rank leaves without finalizing.
    early_leave: EarlyLeave = EarlyLeave::EndsJob,
    /// Whether a rank that closes its connection has left.
    closing: Counts = Counts::Counts,
    /// Whether a rank that exits before `init` has left early.
    leaving_before_init: Counts = Counts::Counts,
    /// Whether the deaths of ranks that a proxy kills for their job's sake reach the exit status.
    killed_ranks: Counts = Counts::Ignored,
    /// What each early close of a connection does to the job's other unreaped ranks on its node.
    neighbour_statuses: NeighbourStatuses = NeighbourStatuses::Kept,
    /// Whether the statuses of spawned jobs reach the exit status.
    spawned_status: Counts = Counts::Counts,
    /// Which statuses of a node's ranks make the root end all jobs, once those ranks have ended.
    failed_node: FailedNode = FailedNode::Ignored,
    /// Whether an abort in a spawned job ends the other jobs too.
    spawned_abort: Counts = Counts::Counts,
    /// How the ranks' statuses make the launcher's.
    exit_status: ExitStatus = ExitStatus::First,
    /// The launcher's status when a signal has ended a rank.
    signal_status: Own = Own(None),
    /// Its status after an abort.
    abort_status: Own = Own(None),
    /// Its status after a teardown.
    teardown_status: Status = Status::Exited(1),
    /// Whether a teardown for what a rank sends while its job is being ended sets the exit status.
    late_teardown: Counts = Counts::Ignored,
    /// What it is to a proxy or the root when their link closes while a job runs.
    closed_link: ClosedLink = ClosedLink::Error,
    /// When the root notices that a proxy has died.
    lost_proxy: LostProxy = LostProxy::AtOnce,
    /// The launcher's status then.
    lost_proxy_status: Own = Own(None),
    /// What the root makes of a connection to its port that has not said who it is.
    strangers: Strangers = Strangers::Ignored,
    /// What a proxy or the root makes of a message that the other has sent twice.
    resent: Resent = Resent::Skipped,

    /// The variables that each rank gets beside `PMI_FD`, as `NAME=VALUE`.
    variables: Definitions = Definitions::variables(),
    /// The launcher's variables that reach ranks past the first node. `*` ends a prefix.
    forwarded: List<String> = List(vec!["*".into()]),
    /// The launcher's variables that reach no rank.
    cleared: List<String> = List(["PMI_SPAWNED", "PMI_JOBID", "PMI_TOTALVIEW"].map(Into::into).into()),

    /// Whether a program that has found a PMI library of its own gets the model's.
    library: Library = Library::Fallback,
    /// Which calls are in which of the two libraries.
    library_files: LibraryFiles = LibraryFiles::Apart,
    /// The standard calls, macros and types that the library and its headers lack.
    absent: Symbols = Symbols::default(),
    /// The extensions that they have.
    extensions: Symbols = Symbols::default(),
    /// The calls that are there, but always fail.
    stubbed: Symbols = Symbols::default(),
    /// What the library's PMI-2 calls send.
    pmi2_calls: Pmi2Calls = Pmi2Calls::Pmi2,
    /// How the client cuts replies out of what it reads.
    reply_reading: ReplyReading = ReplyReading::Stream,
    /// Where it takes the value in a PMI-1 get's reply to end.
    value_end: ValueEnd = ValueEnd::NextField,
    /// The size of its buffer for a value and a NUL, whatever is advertised. It crashes on more.
    value_buffer: Limit = Limit::NONE,
    /// What keeps its threads' requests apart.
    thread_lock: ThreadLock = ThreadLock::Held,
    /// How `PMI2_Job_Spawn` takes its keys and values.
    spawn_info: SpawnInfo = SpawnInfo::Keyvals,
    /// The order of the results of `PMI_Allgather`.
    allgather_order: AllgatherOrder = AllgatherOrder::Rank,
    /// The library refuses values with any of these characters.
    forbidden_characters: String = String::new(),
    /// How many puts the library allows each rank.
    puts_per_rank: Limit = Limit::NONE,
    /// The size of a buffer for `PMI_Get_id`.
    id_max: u32 = 256,
    /// What a call returns for a null pointer.
    null_code: i32 = 3,
    /// What a put or get returns for a key past the advertised size.
    long_key_code: i32 = 5,
    /// What a put returns for such a value.
    long_value_code: i32 = 7,
    /// What a put or get returns for such a store name.
    long_kvsname_code: i32 = 3,
    /// What a call returns for a buffer too short for its result.
    short_buffer_code: i32 = 8,
    /// What a get returns for an absent key.
    absent_key_code: i32 = -1,
}

impl Settings {
    /// The advertised limits.
    #[inline]
    pub fn maxes(&self) -> Maxes {
        Maxes { kvsname: self.kvsname_max, key: self.key_max, value: self.value_max }
    }

    /// Whether the server's answers can depend on how a process cuts its writes.
    pub fn sees_writes(&self) -> bool {
        !matches!(self.reading, Reading::Stream | Reading::Lines)
    }

    /// Whether a variable of the launcher's reaches ranks past the first node.
    pub fn forwards(&self, name: &str) -> bool {
        self.forwarded.0.iter().any(|pattern| values::matches(pattern, name))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Settings {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries().into_iter().map(|entry| (entry.name, entry.text)))
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Settings {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut settings = Self::default();
        for (name, text) in std::collections::BTreeMap::<String, String>::deserialize(deserializer)?
        {
            settings.set(&name, &text).map_err(serde::de::Error::custom)?;
        }
        Ok(settings)
    }
}
