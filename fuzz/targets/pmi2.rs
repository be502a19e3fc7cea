//! The PMI-2 codec.

#![no_main]

use pmisim_fuzz::codec::{Input, check};
use pmisim_proto::wire::Wire;

libfuzzer_sys::fuzz_target!(|input: Input<'_>| check(&input, Wire::Two));
