//! libpmi and libpmi2: the C interfaces over the one client.
//!
//! This is built once with every call. `pmisim lib` then hides those that a model lacks, and writes
//! the model's settings into the copy. Panics abort, so nothing unwinds into C.

#![expect(unsafe_code, reason = "this is the C boundary")]

mod arguments;
mod collectives;
mod layout;
mod link;
mod model;
mod pmi1;
mod pmi2;
mod session;
mod spawn;

use std::ffi::c_int;
use std::io::Write;

/// A call's result, or its error code.
type Result<T = ()> = std::result::Result<T, c_int>;

const FAIL: c_int = -1;
const ERR_INIT: c_int = 1;
const ERR_INVALID_ARG: c_int = 3;
const ERR_INVALID_KEY: c_int = 4;
const ERR_INVALID_VAL: c_int = 6;

/// Callers print only a code, and no code says that the library or its start was at fault.
fn complain(why: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "libpmi: error: {why}");
}

/// Defines C functions. Each refuses null pointers, and then fails if the model stubs it. A name
/// between `|` is bound to the open session.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(|$session:ident|)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            #[allow(clippy::too_many_arguments, reason = "the arguments are those of the C call")]
            fn call($($argument: $type),*) -> $crate::Result {
                let (symbol, settings) = (pmisim_proto::settings::Symbol::$name, $crate::model::settings());
                $(if $crate::arguments::Argument::is_null(&$argument) {
                    return Err(settings.null_code);
                })*
                if settings.stubbed.contains(symbol) {
                    $crate::complain(pmisim_proto::client::Error::Stubbed(symbol.name()));
                    return Err($crate::FAIL);
                }
                $(
                    let mut guard = $crate::session::lock();
                    let $session = guard.as_mut().ok_or($crate::ERR_INIT)?;
                    $session.client.select(symbol.api());
                )?
                $body
            }
            call($($argument),*).err().unwrap_or(0)
        }
    )*};
}
use export;
