//! C's pointers as types that are safe to use.
//!
//! Only C callers make these values. The headers require that each is null or valid for the length
//! of the call, and the safety of every method here rests on that.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::model::settings;
use crate::{ERR_INVALID_ARG, Result};

pub trait Argument {
    /// Whether it is a null pointer that may not be one.
    fn is_null(&self) -> bool {
        false
    }
}

impl Argument for c_int {}

/// A pointer that may be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Nullable<T>(T);

impl<T> Argument for Nullable<T> {}

impl<T: Argument> Nullable<T> {
    pub fn get(self) -> Option<T> {
        Some(self.0).filter(|pointer| !pointer.is_null())
    }
}

/// A pointer that is never followed.
pub type Unused = Nullable<In<c_void>>;

/// `const char *`.
pub type Str = In<c_char>;

/// `const T *`.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T> Argument for In<T> {
    fn is_null(&self) -> bool {
        self.0.is_null()
    }
}

impl<T> In<T> {
    /// The array of this length. An empty one may be null.
    pub fn items(&self, length: c_int) -> Result<&[T]> {
        match usize::try_from(length).map_err(|_| ERR_INVALID_ARG)? {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(settings().null_code),
            // SAFETY: not null, and the caller vouches for the length.
            length => Ok(unsafe { std::slice::from_raw_parts(self.0, length) }),
        }
    }

    /// The same address, as another type that the model says it has.
    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

impl In<Str> {
    /// The strings before the first null one. A null list is empty.
    pub fn until_null(self) -> impl Iterator<Item = Str> {
        let length = if self.0.is_null() { 0 } else { usize::MAX };
        // SAFETY: not null, and no item past the first null one is read.
        (0..length)
            .map(move |at| unsafe { self.0.add(at).read() })
            .take_while(|item| !item.is_null())
    }
}

impl Str {
    pub fn bytes(&self) -> Result<&[u8]> {
        if self.0.is_null() {
            return Err(settings().null_code);
        }
        // SAFETY: not null, and a C string ends with a NUL.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

/// `T *`, for results.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// `char *`.
pub type Buffer = Out<u8>;

impl<T> Argument for Out<T> {
    fn is_null(&self) -> bool {
        self.0.is_null()
    }
}

impl<T: Copy> Out<T> {
    pub fn set(&self, value: T) -> Result {
        self.fill(&[value], 1)
    }

    /// Writes `items` to an array of this length, unless they do not fit.
    pub fn fill(&self, items: &[T], length: impl TryInto<usize>) -> Result {
        if self.0.is_null() {
            return Err(settings().null_code);
        } else if length.try_into().unwrap_or(0) < items.len() {
            return Err(settings().short_buffer_code);
        }
        // SAFETY: not null, and the caller vouches for the length.
        unsafe { self.0.copy_from(items.as_ptr(), items.len()) };
        Ok(())
    }
}

impl Out<c_int> {
    /// Writes a count. `u32::MAX` stands for -1.
    pub fn count(&self, count: u32) -> Result {
        self.set(count.cast_signed())
    }
}

impl Buffer {
    /// The same buffer, for a call that reads it too.
    pub fn as_input(&self) -> In<u8> {
        In(self.0)
    }

    /// Writes `text` and a NUL.
    pub fn text(&self, text: &[u8], length: impl TryInto<usize>) -> Result {
        self.fill(&[text, &[0]].concat(), length)
    }
}
