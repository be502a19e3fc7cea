//! The calls of PMI, each with one name for its PMI-1 and PMI-2 forms.

use std::fmt;

use crate::wire::Wire;

macro_rules! calls {
    ($($(#[$doc:meta])* $call:ident $name:literal
        $(, one $request1:literal $reply1:literal)? $(, two $request2:literal $reply2:literal)?;)*
    ) => {
        /// What a message is about, whichever wire format carries it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Call {
            $($(#[$doc])* $call,)*
        }

        impl Call {
            /// Every call, in the order of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$call),*];

            /// The name used in faults, traces and reports.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$call => $name,)*
                }
            }

            /// The PMI-1 commands of the request and of the reply.
            #[inline]
            pub(crate) fn commands1(self) -> Option<(&'static [u8], &'static [u8])> {
                match self {
                    $($(Self::$call => Some(($request1, $reply1)),)?)*
                    _ => None,
                }
            }

            /// The PMI-2 commands of the request and of the reply.
            #[inline]
            pub(crate) fn commands2(self) -> Option<(&'static [u8], &'static [u8])> {
                match self {
                    $($(Self::$call => Some(($request2, $reply2)),)?)*
                    _ => None,
                }
            }

            #[inline]
            pub(crate) fn of_request1(command: &[u8]) -> Option<Self> {
                $($(if command == $request1 { return Some(Self::$call); })?)*
                None
            }

            #[inline]
            pub(crate) fn of_reply1(command: &[u8]) -> Option<Self> {
                $($(if command == $reply1 { return Some(Self::$call); })?)*
                None
            }

            #[inline]
            pub(crate) fn of_request2(command: &[u8]) -> Option<Self> {
                $($(if command == $request2 { return Some(Self::$call); })?)*
                None
            }

            #[inline]
            pub(crate) fn of_reply2(command: &[u8]) -> Option<Self> {
                $($(if command == $reply2 { return Some(Self::$call); })?)*
                None
            }
        }
    };
}

calls! {
    /// Reads a key.
    Get "get", one b"get" b"get_result", two b"kvs-get" b"kvs-get-response";
    /// Writes a key.
    Put "put", one b"put" b"put_result", two b"kvs-put" b"kvs-put-response";
    /// PMI-1's barrier and PMI-2's fence.
    Barrier "barrier", one b"barrier_in" b"barrier_out", two b"kvs-fence" b"kvs-fence-response";
    /// Agrees on a version. Always a PMI-1 line.
    Init "init", one b"init" b"response_to_init";
    /// Identifies a process that connected to `PMI_PORT`.
    InitAck "initack", one b"initack" b"initack";
    /// PMI-2's second greeting, which tells a process its rank.
    FullInit "fullinit", two b"fullinit" b"fullinit-response";
    /// Asks for the longest name, key and value.
    Maxes "get-maxes", one b"get_maxes" b"maxes";
    /// Asks which program of the launch this is.
    Appnum "get-appnum", one b"get_appnum" b"appnum";
    /// Asks for the job's name, which is also that of its key-value store.
    Kvsname "get-kvsname",
        one b"get_my_kvsname" b"my_kvsname", two b"job-getid" b"job-getid-response";
    /// Asks how many processes could run.
    UniverseSize "get-universe-size", one b"get_universe_size" b"universe_size";
    /// Reads a value that the launcher defines.
    GetJobAttr "get-job-attr", two b"info-getjobattr" b"info-getjobattr-response";
    /// Writes a value for the job's ranks on this node.
    PutNodeAttr "put-node-attr", two b"info-putnodeattr" b"info-putnodeattr-response";
    /// Reads such a value, or waits for it.
    GetNodeAttr "get-node-attr", two b"info-getnodeattr" b"info-getnodeattr-response";
    /// Publishes a service name.
    Publish "publish",
        one b"publish_name" b"publish_result", two b"name-publish" b"name-publish-response";
    /// Withdraws a service name.
    Unpublish "unpublish",
        one b"unpublish_name" b"unpublish_result", two b"name-unpublish" b"name-unpublish-response";
    /// Looks a service name up.
    Lookup "lookup",
        one b"lookup_name" b"lookup_result", two b"name-lookup" b"name-lookup-response";
    /// Starts a new job.
    Spawn "spawn", one b"spawn" b"spawn_result", two b"spawn" b"spawn-response";
    /// Slurm's exchange of one value with each neighbour.
    Ring "ring", two b"ring" b"ring-response";
    /// Connects to another job.
    Connect "job-connect", two b"job-connect" b"job-connect-response";
    /// Disconnects from another job.
    Disconnect "job-disconnect", two b"job-disconnect" b"job-disconnect-response";
    /// Ends the job. A server sends no reply.
    Abort "abort", one b"abort" b"abort_result", two b"abort" b"abort-response";
    /// Says goodbye.
    Finalize "finalize", one b"finalize" b"finalize_ack", two b"finalize" b"finalize-response";
    /// Not a client's call: the root starts a job on a node, and the proxy reports back.
    Launch "launch";
    /// Not a client's call: the news that processes have ended, or the order to end them.
    Exit "exit";
    /// Bytes that are none of the above.
    Other "other";
}

impl Call {
    /// The commands of the request and of the reply in one wire format.
    pub(crate) fn commands(self, wire: Wire) -> Option<(&'static [u8], &'static [u8])> {
        if wire == Wire::One { self.commands1() } else { self.commands2() }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
