//! The mechanisms in which servers differ. A vendor model is a choice of these.

/// How the server behaves. The default is a correct server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields, rename_all = "kebab-case")
)]
#[non_exhaustive]
pub struct Settings {
    /// When a PMI-2 fence is answered.
    pub fence: Fence,
    /// What the root counts to tell that a fence which returned at once is complete.
    pub fence_count: FenceCount,
    /// What follows when a rank leaves without finalizing.
    pub early_leave: EarlyLeave,
    /// What the root makes of a connection to its port that has not said who it is.
    pub strangers: Strangers,
}

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $(#[$first_doc:meta])* $first:ident, $($rest:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(
            feature = "serde",
            derive(serde::Serialize, serde::Deserialize),
            serde(rename_all = "kebab-case")
        )]
        pub enum $name { $(#[$first_doc])* #[default] $first, $($rest)* }
    };
}

choice! {
    /// See [`Settings::fence`].
    Fence {
        /// Once every rank has entered it.
        Waits,
        /// At once. A get of an absent key then waits until every rank has caught up.
        ReturnsAtOnce,
    }
}

choice! {
    /// See [`Settings::fence_count`].
    FenceCount {
        /// Each job's ranks.
        PerJob,
        /// The fences of all jobs together: complete when the sum is a multiple of the job's size.
        Shared,
    }
}

choice! {
    /// See [`Settings::early_leave`].
    EarlyLeave {
        /// Every job is killed, and the launcher fails.
        EndsJob,
        /// Nothing; the others are not told.
        Ignored,
    }
}

choice! {
    /// See [`Settings::strangers`].
    Strangers {
        /// Nothing, unless it greets as a proxy.
        Ignored,
        /// It takes it for a proxy, and asserts that a proxy neither closes nor babbles.
        Trusted,
    }
}
