//! Checks that `/proc` tells what settling needs.

use std::path::Path;

use crate::Error;

const NEEDED: [(&str, &str); 5] = [
    ("stat", "is /proc mounted?"),
    (
        "syscall",
        "it needs ptrace permission: see kernel.yama.ptrace_scope, or a container's CAP_SYS_PTRACE",
    ),
    ("io", "it needs CONFIG_TASK_IO_ACCOUNTING"),
    ("schedstat", "it needs CONFIG_SCHED_INFO"),
    ("children", "it needs CONFIG_PROC_CHILDREN"),
];

/// `thread` is the `/proc` directory of a child's thread.
pub(crate) fn check(thread: &Path) -> Result<(), Error> {
    let missing = |(file, hint): (&str, &str)| {
        let error = std::fs::read(thread.join(file)).err()?;
        Some(format!("/proc/PID/{file} ({}; {hint})", error.kind()))
    };
    let missing: Vec<String> = NEEDED.into_iter().filter_map(missing).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::Kernel(missing.join(" and "))) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_withheld_file_is_named_with_its_remedy() {
        let thread = tempfile::tempdir().unwrap();
        for file in ["stat", "io", "children"] {
            std::fs::write(thread.path().join(file), "").unwrap();
        }

        let message = super::check(thread.path()).unwrap_err().to_string();

        assert!(message.contains("/proc/PID/syscall") && message.contains("ptrace"), "{message}");
        assert!(message.contains("CONFIG_SCHED_INFO") && !message.contains("/io"), "{message}");
    }
}
