//! What the functions in [`bindings`](crate::bindings) take a pointer to.

use std::ffi::CString;
use std::sync::Arc;

use crate::internal::Backend;
use crate::types::RDKafka;

/// A client, whatever its context and series.
pub struct NativeClient {
    pub(crate) name: CString,
    pub(crate) backend: Arc<dyn Backend>,
}

impl NativeClient {
    /// A handle for the functions in `bindings`, and for nothing else.
    pub fn ptr(&self) -> *mut RDKafka {
        std::ptr::from_ref(self).cast_mut()
    }
}
