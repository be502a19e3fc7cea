//! The wording of alarms that both proxies and the root raise.

use super::Alarm;
use super::control::Stage;
use crate::Status;
use crate::settings::Reaction;

/// How a process has gone. No status means that it lives, but its connection is closed.
pub(super) fn how(status: Option<Status>) -> String {
    status.map_or("lost its connection".to_owned(), |status| status.to_string())
}

/// How a process has left, if that was early.
pub(super) fn departure(stage: Stage, status: Option<Status>) -> Option<String> {
    match (stage, status) {
        (_, Some(Status::Signalled(_))) => Some(how(status)),
        (Stage::Initialized, _) => Some(format!("{} before finalize", how(status))),
        (Stage::Started | Stage::Finalized, _) => None,
    }
}

/// The alarm for a reaction that ends something, and the end of its sentence.
pub(super) fn consequence(reaction: Reaction) -> (Alarm, &'static str) {
    match reaction {
        Reaction::Assert => (Alarm::Assertion, "the server failed an assertion"),
        Reaction::ProxyExits => (Alarm::Error, "its proxy exited"),
        Reaction::ProxyCrashes => (Alarm::Crash, "its proxy crashed"),
        Reaction::RootCrashes => (Alarm::Crash, "the root crashed"),
        _ => (Alarm::Error, "the server tore the job down"),
    }
}
