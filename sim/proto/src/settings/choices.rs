//! The settings that pick one of a few mechanisms.

use super::values::{Invalid, Value, choose, kebab};

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl Value for $name {
            fn choices() -> Vec<Self> {
                vec![$(Self::$variant),*]
            }

            fn parse(text: &str) -> Result<Self, Invalid> {
                choose("value", text, &[$(Self::$variant),*], Self::show)
            }

            fn show(&self) -> String {
                kebab(match self { $(Self::$variant => stringify!($variant),)* })
            }
        }
    )*};
}

choices! {
    /// What a server does about a request that it does not like.
    Reaction {
        /// It serves the request as best it can, with a missing field taken as empty.
        Accept,
        /// It answers with success, and does nothing.
        Pretend,
        /// It answers with an error.
        Refuse,
        /// It does not answer.
        Ignore,
        /// It closes the connection, and takes the rank to have left.
        Disconnect,
        /// It kills every rank, and exits with its teardown status.
        Teardown,
        /// The same, after a failed assertion.
        Assert,
        /// The proxy exits with an error, and leaves its ranks behind.
        ProxyExits,
        /// The proxy dies of `SIGSEGV`, and leaves its ranks behind.
        ProxyCrashes,
        /// The root dies of `SIGSEGV`.
        RootCrashes,
    }
    /// See [`Settings::wire`](super::Settings::wire).
    Access {
        /// Any client may speak it.
        Public,
        /// It is not known, so the verdict on a client other than the library is `unknown`.
        Private,
    }
    /// See [`Settings::init`](super::Settings::init).
    Init {
        /// At any time, and other calls are refused until it has.
        Required,
        /// At any time, or never.
        Optional,
        /// In its first message alone, whatever that is. All ranks of a node must agree on the
        /// version, and a request where none is agreed ends the proxy.
        FirstMessage,
    }
    /// See [`Settings::after_finalize`](super::Settings::after_finalize).
    AfterFinalize {
        /// Calls get an error reply.
        Refused,
        /// The proxy closes it.
        Closed,
        /// Calls are served as before.
        Served,
    }
    /// See [`Settings::reading`](super::Settings::reading).
    Reading {
        /// From a stream, however it is chunked.
        Stream,
        /// As lines, even if they are PMI-2 frames.
        Lines,
        /// The first line of each read is a request, ended or not. The rest is lost.
        FirstLine,
        /// All that has come is one request, once it ends with a newline.
        WholeRead,
        /// One for each read. One that came with it is left lying, and the next read garbles it.
        OnePerRead,
        /// From one buffer for all ranks of a node, each request for the rank that was read last.
        SharedBuffer,
        /// From a stream, but no other rank of the node is read until a request that has begun is
        /// whole.
        OneRankAtATime,
    }
    /// What a field separator does within a value.
    Separator {
        /// It is part of the value, unless a field follows it. PMI-2 doubles it.
        Kept,
        /// It ends the value, and the rest is skipped.
        EndsValue,
        /// It ends the value, and the rest becomes part of the next field's name.
        SpoilsNextField,
    }
    /// See [`Settings::backslashes`](super::Settings::backslashes).
    Backslashes {
        /// It is a character like any other.
        Kept,
        /// It escapes the next character, and is dropped.
        Dropped,
    }
    /// See [`Settings::key_equals`](super::Settings::key_equals).
    KeyEquals {
        /// It is a character like any other.
        Kept,
        /// The root takes it for the start of the value, as it gets each put as `KEY=VALUE`.
        EndsKey,
    }
    /// See [`Settings::unended_field`](super::Settings::unended_field).
    UnendedField {
        /// It counts.
        Kept,
        /// Its last byte is taken for the semicolon.
        Shortened,
        /// It is dropped.
        Dropped,
    }
    /// See [`Settings::wait_flag`](super::Settings::wait_flag).
    WaitFlag {
        /// `TRUE` in any letter case, and 1.
        AnyCase,
        /// `TRUE` alone.
        UpperCase,
    }
    /// See [`Settings::length_header`](super::Settings::length_header).
    LengthHeader {
        /// Before its padding.
        Left,
        /// After its padding.
        Right,
    }
    /// See [`Settings::thread_ids`](super::Settings::thread_ids).
    ThreadIds {
        /// They do.
        Echoed,
        /// They do not.
        Dropped,
    }
    /// See [`Settings::overlong`](super::Settings::overlong).
    Overlong {
        /// It fails.
        Refused,
        /// It succeeds, with the key or value cut short.
        Cut,
    }
    /// See [`Settings::local_visibility`](super::Settings::local_visibility).
    LocalVisibility {
        /// At once.
        AtOnce,
        /// No sooner than elsewhere.
        AsRemote,
    }
    /// See [`Settings::remote_visibility`](super::Settings::remote_visibility).
    RemoteVisibility {
        /// Once the writer's node has entered a barrier.
        OnEntry,
        /// Likewise, but a key that has a value keeps it until the barrier is released.
        NewKeysOnEntry,
        /// Once the barrier is released.
        OnRelease,
    }
    /// See [`Settings::pmi2_store`](super::Settings::pmi2_store).
    Pmi2Store {
        /// The proxy, as for PMI-1.
        Proxy,
        /// The root. A put is readable everywhere at once, a store's name means nothing, and later
        /// requests overtake a get that waits.
        Root,
    }
    /// What a second write under one name does.
    Rewrite {
        /// It replaces the value.
        LastWins,
        /// It succeeds, and changes nothing.
        FirstWins,
        /// It fails; but a proxy knows only of its own node's keys, and for others the first wins.
        Refused,
    }
    /// See [`Settings::absent_key`](super::Settings::absent_key).
    AbsentKey {
        /// None.
        Fails,
        /// Those of PMI-1.
        Pmi1Waits,
        /// All.
        Waits,
    }
    /// See [`Settings::kvsname`](super::Settings::kvsname).
    Kvsname {
        /// A get reads that job's store, and a put into another's is refused.
        Honoured,
        /// Nothing.
        Ignored,
        /// Nothing, but a get of an absent key under another name brings a teardown.
        CheckedIfAbsent,
    }
    /// See [`Settings::absent_job_attr`](super::Settings::absent_job_attr).
    AbsentJobAttr {
        /// It finds nothing.
        Fails,
        /// It looks among the job's keys.
        ReadsKeys,
        /// It is never answered.
        Waits,
    }
    /// See [`Settings::mapping`](super::Settings::mapping).
    Mapping {
        /// As blocks, or their repeating part if they do not fit a value, or else not at all.
        Shortened,
        /// As blocks, for every rank.
        Blocks,
        /// With a lone rank as its node's number, and a repeated part as `[...]xN`.
        Repeats,
        /// As the free slots of the job's nodes, then one round of all their slots.
        Slots,
        /// As if each rank had a node to itself.
        NodePerRank,
    }
    /// See [`Settings::mapping_nodes`](super::Settings::mapping_nodes).
    MappingNodes {
        /// From 0 in each job.
        PerJob,
        /// As the launcher does, so a spawned job's may start anywhere.
        Cluster,
    }
    /// See [`Settings::universe_size`](super::Settings::universe_size).
    UniverseSize {
        /// -1.
        Unknown,
        /// The size of the caller's job.
        JobSize,
    }
    /// See [`Settings::barrier`](super::Settings::barrier).
    Barrier {
        /// By rank and group. Entering again without a tag or thread id breaks the protocol.
        ByRank,
        /// By rank and group. Entering again counts for the next barrier.
        Queued,
        /// It counts entries, whoever makes them and for whatever group, and releases every rank.
        Counted,
    }
    /// See [`Settings::send_check`](super::Settings::send_check).
    SendCheck {
        /// A success.
        Succeeds,
        /// A failure, as it miscounts the bytes. It tries five times, and then brings a teardown.
        Miscounts,
    }
    /// See [`Settings::fence`](super::Settings::fence).
    Fence {
        /// Once every rank has entered it.
        Waits,
        /// At once. A get of an absent key then waits until every rank has caught up.
        ReturnsAtOnce,
    }
    /// See [`Settings::fence_count`](super::Settings::fence_count).
    FenceCount {
        /// Each job's ranks.
        PerJob,
        /// The fences of all jobs together: complete when the sum is a multiple of the job's size.
        Shared,
    }
    /// See [`Settings::fence_identity`](super::Settings::fence_identity).
    FenceIdentity {
        /// By rank.
        Rank,
        /// By the number of the descriptor on which their proxy hears them.
        Descriptor,
    }
    /// See [`Settings::placement`](super::Settings::placement).
    Placement {
        /// A node's slots at a time. A spawned job goes on where the last job stopped.
        Continued,
        /// Likewise, but each job starts at the first node, and leaves no node empty if it can.
        EveryNode,
        /// All on the first node.
        OneNode,
    }
    /// See [`Settings::numbering`](super::Settings::numbering).
    Numbering {
        /// The one that the root has dealt it.
        AsDealt,
        /// One that it counts from the slots of the job's nodes as if all were free, which
        /// `continued` placement does not.
        FromSlots,
    }
    /// See [`Settings::spawn_reply`](super::Settings::spawn_reply).
    SpawnReply {
        /// Once its processes run. It fails if one cannot.
        AfterLaunch,
        /// At once, with success.
        AtOnce,
    }
    /// See [`Settings::failed_spawn`](super::Settings::failed_spawn).
    FailedSpawn {
        /// The job's other processes are killed.
        KillsChildren,
        /// Nothing, but that it counts as an exit with status 1.
        Exits,
        /// A teardown.
        Teardown,
    }
    /// See [`Settings::early_leave`](super::Settings::early_leave).
    EarlyLeave {
        /// Every job is killed.
        EndsJob,
        /// Its proxy kills the node's ranks of all jobs. Other nodes are not told.
        KillsNode,
        /// Its proxy kills the node's ranks of its job. Other nodes are not told.
        KillsNeighbours,
        /// Nothing; the others are not told.
        Ignored,
    }
    /// Whether something is taken into account.
    Counts {
        /// It is.
        Counts,
        /// It is not.
        Ignored,
    }
    /// See [`Settings::failed_node`](super::Settings::failed_node).
    FailedNode {
        /// None.
        Ignored,
        /// A signal.
        Signalled,
        /// Any but 0.
        Failed,
    }
    /// See [`Settings::exit_status`](super::Settings::exit_status).
    ExitStatus {
        /// The first that is not 0, with a signal as 128 plus its number; or 1 if a job was ended.
        First,
        /// The highest, with a signal as 128 plus its number.
        Highest,
        /// The bitwise or of the signals' numbers or, if there is none, of the exit codes.
        BitwiseOr,
    }
    /// See [`Settings::idle_proxy`](super::Settings::idle_proxy).
    IdleProxy {
        /// It waits for further jobs.
        Stays,
        /// It exits, but the root still sends it spawns. A failed order ends the launcher if it is the
        /// spawn's last, and is passed over if not. One that crosses the exit fails an assertion.
        Exits,
    }
    /// See [`Settings::closed_link`](super::Settings::closed_link).
    ClosedLink {
        /// An error.
        Error,
        /// A failed assertion.
        Assertion,
    }
    /// See [`Settings::lost_proxy`](super::Settings::lost_proxy).
    LostProxy {
        /// At once.
        AtOnce,
        /// When the ranks that it left behind have ended.
        AfterOrphans,
        /// Never.
        Never,
    }
    /// See [`Settings::neighbour_statuses`](super::Settings::neighbour_statuses).
    NeighbourStatuses {
        /// Nothing.
        Kept,
        /// Their statuses are preset to 0, however they end.
        Zeroed,
    }
    /// See [`Settings::resent`](super::Settings::resent).
    Resent {
        /// Nothing.
        Skipped,
        /// It gives up on the sender.
        Fatal,
    }
    /// See [`Settings::strangers`](super::Settings::strangers).
    Strangers {
        /// Nothing, unless it greets as a proxy.
        Ignored,
        /// Likewise, but it does nothing else until a greeting that has begun is whole.
        Awaited,
        /// It awaits the greeting, and asserts that a proxy neither closes nor babbles.
        Trusted,
    }
    /// See [`Settings::library`](super::Settings::library).
    Library {
        /// No. The model's is for programs that would find none.
        Fallback,
        /// Yes, unless its own is named by `LD_LIBRARY_PATH`, `DT_RPATH` or a full path.
        Replaces,
    }
    /// See [`Settings::library_files`](super::Settings::library_files).
    LibraryFiles {
        /// PMI-1's are in libpmi, and PMI-2's in libpmi2.
        Apart,
        /// libpmi has PMI-2's too, `pmi.h` includes `pmi2.h`, and one init serves both.
        Together,
    }
    /// See [`Settings::pmi2_calls`](super::Settings::pmi2_calls).
    Pmi2Calls {
        /// PMI-2.
        Pmi2,
        /// PMI-1. A node attribute is a key under the local prefix, and waiting for it polls.
        Pmi1,
    }
    /// See [`Settings::reply_reading`](super::Settings::reply_reading).
    ReplyReading {
        /// From a stream, however it is chunked.
        Stream,
        /// It reads until one is whole, and what came with that is lost.
        FirstOfRead,
    }
    /// See [`Settings::value_end`](super::Settings::value_end).
    ValueEnd {
        /// Before the next field.
        NextField,
        /// At the end of the line, so that it may hold anything.
        Line,
    }
    /// See [`Settings::thread_lock`](super::Settings::thread_lock).
    ThreadLock {
        /// A lock, so each is written whole.
        Held,
        /// Nothing. A PMI-1 spawn takes a write for each argument, and other threads' writes can
        /// come between. The C library keeps its lock.
        Missing,
    }
    /// See [`Settings::spawn_info`](super::Settings::spawn_info).
    SpawnInfo {
        /// As arrays of pairs.
        Keyvals,
        /// As `MPID_Info` records.
        Records,
    }
    /// See [`Settings::allgather_order`](super::Settings::allgather_order).
    AllgatherOrder {
        /// By rank.
        Rank,
        /// By rank, from the last to the first.
        Reversed,
    }
}
