//! Shared by the test targets.

/// Compares with a file in the workspace's `snapshots` folder.
macro_rules! snapshot {
    ($($arguments:tt)*) => {
        insta::with_settings!({ snapshot_path => "../../../../snapshots", omit_expression => true }, {
            insta::assert_snapshot!($($arguments)*);
        })
    };
}
