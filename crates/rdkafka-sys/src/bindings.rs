//! What remains of librdkafka's C interface: its plain enums and constants, and the few functions
//! that applications call because the safe API lacks them. All of it is Rust.

#![allow(non_camel_case_types)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::time::Duration;

use crate::NativeClient;
pub use crate::codes::rd_kafka_resp_err_t;
use crate::internal::{self, backend};

/// The librdkafka release whose behaviour this crate follows, as `0xMMmmrrff`.
pub const RD_KAFKA_VERSION: i32 = 0x0210_00ff;
/// The raw form of `Offset::Beginning`.
pub const RD_KAFKA_OFFSET_BEGINNING: i32 = -2;
/// The raw form of `Offset::End`.
pub const RD_KAFKA_OFFSET_END: i32 = -1;
/// The raw form of `Offset::Stored`.
pub const RD_KAFKA_OFFSET_STORED: i32 = -1000;
/// The raw form of `Offset::Invalid`.
pub const RD_KAFKA_OFFSET_INVALID: i32 = -1001;
/// The raw form of `Offset::OffsetTail` counts down from here.
pub const RD_KAFKA_OFFSET_TAIL_BASE: i32 = -2000;

/// What `Client::native_ptr` points to. No C function can take it.
pub type rd_kafka_t = NativeClient;

/// [`RD_KAFKA_VERSION`].
///
/// # Safety
///
/// It is always safe. Callers wrap it in `unsafe`, which would otherwise be a warning.
#[allow(unsafe_code, reason = "a function of C's is unsafe to call")]
pub unsafe fn rd_kafka_version() -> c_int {
    RD_KAFKA_VERSION
}

/// [`RD_KAFKA_VERSION`] as a static C string.
///
/// # Safety
///
/// As for [`rd_kafka_version`].
#[allow(unsafe_code, reason = "a function of C's is unsafe to call")]
pub unsafe fn rd_kafka_version_str() -> *const c_char {
    c"2.16.0".as_ptr()
}

/// A code's text, as a static C string.
///
/// # Safety
///
/// As for [`rd_kafka_version`].
#[allow(unsafe_code, reason = "a function of C's is unsafe to call")]
pub unsafe fn rd_kafka_err2str(err: rd_kafka_resp_err_t) -> *const c_char {
    err.text_with_nul().as_ptr().cast()
}

/// A code's name without `RD_KAFKA_RESP_ERR_`, as a static C string.
///
/// # Safety
///
/// As for [`rd_kafka_version`].
#[allow(unsafe_code, reason = "a function of C's is unsafe to call")]
pub unsafe fn rd_kafka_err2name(err: rd_kafka_resp_err_t) -> *const c_char {
    err.name_with_nul().trim_start_matches("RD_KAFKA_RESP_ERR_").as_ptr().cast()
}

/// How many threads the clients of this process have for their I/O: one each.
///
/// # Safety
///
/// As for [`rd_kafka_version`].
#[allow(unsafe_code, reason = "a function of C's is unsafe to call")]
pub unsafe fn rd_kafka_thread_cnt() -> c_int {
    c_int::try_from(*internal::threads()).unwrap_or(c_int::MAX)
}

/// Waits until every client has been dropped and its thread has ended. It returns 0, or -1 if the
/// time runs out first.
///
/// # Safety
///
/// As for [`rd_kafka_version`].
#[allow(unsafe_code, reason = "a function of C's is unsafe to call")]
pub unsafe fn rd_kafka_wait_destroyed(timeout_ms: c_int) -> c_int {
    let timeout = Duration::from_millis(timeout_ms.try_into().unwrap_or(0));
    if internal::wait_for_threads(timeout) { 0 } else { -1 }
}

/// The client's name, such as `rdkafka#producer-1`, as a C string that lives as long as the client.
///
/// # Safety
///
/// `rk` must come from a client that is still alive.
#[allow(unsafe_code, reason = "the C signature takes a pointer")]
pub unsafe fn rd_kafka_name(rk: *const rd_kafka_t) -> *const c_char {
    // SAFETY: the caller keeps the client alive.
    unsafe { &*rk }.name.as_ptr()
}

/// The consumer's member id, which is empty outside a group. It is never null. Free it with
/// [`rd_kafka_mem_free`].
///
/// # Safety
///
/// `rk` must come from a client that is still alive.
#[allow(unsafe_code, reason = "the C signature takes a pointer")]
pub unsafe fn rd_kafka_memberid(rk: *const rd_kafka_t) -> *mut c_char {
    // SAFETY: the caller keeps the client alive.
    let client = unsafe { &*rk };
    CString::new(backend(client).member_id()).unwrap_or_default().into_raw()
}

/// Frees a string from [`rd_kafka_memberid`].
///
/// # Safety
///
/// `ptr` must be null, or such a string that is unchanged and not yet freed.
#[allow(unsafe_code, reason = "the C signature takes a pointer")]
pub unsafe fn rd_kafka_mem_free(_rk: *mut rd_kafka_t, ptr: *mut c_void) {
    if !ptr.is_null() {
        // SAFETY: the caller got it from `CString::into_raw` above.
        drop(unsafe { CString::from_raw(ptr.cast()) });
    }
}

/// Makes the client fail for good, to test how an application copes.
///
/// # Safety
///
/// `rk` must come from a client that is still alive, and `reason` must be a C string.
#[allow(unsafe_code, reason = "the C signature takes pointers")]
pub unsafe fn rd_kafka_test_fatal_error(
    rk: *mut rd_kafka_t,
    err: rd_kafka_resp_err_t,
    reason: *const c_char,
) -> rd_kafka_resp_err_t {
    // SAFETY: both are the caller's promise.
    let (client, reason) = unsafe { (&*rk, CStr::from_ptr(reason).to_string_lossy()) };
    match backend(client).fail(err.into(), format!("test_fatal_error: {reason}")) {
        true => rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
        false => rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PREV_IN_PROGRESS,
    }
}

macro_rules! c_enums {
    ($($(#[$doc:meta])* $name:ident: $repr:ident { $($variant:ident = $number:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr($repr)]
        pub enum $name {
            $(#[doc = concat!("Number ", $number, " in C.")] $variant = $number,)*
        }
    )*};
}

c_enums! {
    /// The role of a client.
    rd_kafka_type_t: u32 {
        RD_KAFKA_PRODUCER = 0,
        RD_KAFKA_CONSUMER = 1,
    }
    /// The outcome of setting or reading a property.
    rd_kafka_conf_res_t: i32 {
        RD_KAFKA_CONF_UNKNOWN = -2,
        RD_KAFKA_CONF_INVALID = -1,
        RD_KAFKA_CONF_OK = 0,
    }
    /// A kind of admin request.
    rd_kafka_admin_op_t: u32 {
        RD_KAFKA_ADMIN_OP_ANY = 0,
        RD_KAFKA_ADMIN_OP_CREATETOPICS = 1,
        RD_KAFKA_ADMIN_OP_DELETETOPICS = 2,
        RD_KAFKA_ADMIN_OP_CREATEPARTITIONS = 3,
        RD_KAFKA_ADMIN_OP_ALTERCONFIGS = 4,
        RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS = 5,
        RD_KAFKA_ADMIN_OP_DELETERECORDS = 6,
        RD_KAFKA_ADMIN_OP_DELETEGROUPS = 7,
        RD_KAFKA_ADMIN_OP_DELETECONSUMERGROUPOFFSETS = 8,
        RD_KAFKA_ADMIN_OP_CREATEACLS = 9,
        RD_KAFKA_ADMIN_OP_DESCRIBEACLS = 10,
        RD_KAFKA_ADMIN_OP_DELETEACLS = 11,
        RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS = 12,
        RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS = 13,
        RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS = 14,
        RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS = 15,
        RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS = 16,
        RD_KAFKA_ADMIN_OP_DESCRIBEUSERSCRAMCREDENTIALS = 17,
        RD_KAFKA_ADMIN_OP_ALTERUSERSCRAMCREDENTIALS = 18,
        RD_KAFKA_ADMIN_OP_DESCRIBETOPICS = 19,
        RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER = 20,
        RD_KAFKA_ADMIN_OP_LISTOFFSETS = 21,
        RD_KAFKA_ADMIN_OP_ELECTLEADERS = 22,
        RD_KAFKA_ADMIN_OP__CNT = 23,
    }
    /// A kind of thing that has configs or access rules.
    rd_kafka_ResourceType_t: u32 {
        RD_KAFKA_RESOURCE_UNKNOWN = 0,
        RD_KAFKA_RESOURCE_ANY = 1,
        RD_KAFKA_RESOURCE_TOPIC = 2,
        RD_KAFKA_RESOURCE_GROUP = 3,
        RD_KAFKA_RESOURCE_BROKER = 4,
        RD_KAFKA_RESOURCE_TRANSACTIONAL_ID = 5,
        RD_KAFKA_RESOURCE__CNT = 6,
    }
    /// Where a config's value comes from.
    rd_kafka_ConfigSource_t: u32 {
        RD_KAFKA_CONFIG_SOURCE_UNKNOWN_CONFIG = 0,
        RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG = 1,
        RD_KAFKA_CONFIG_SOURCE_DYNAMIC_BROKER_CONFIG = 2,
        RD_KAFKA_CONFIG_SOURCE_DYNAMIC_DEFAULT_BROKER_CONFIG = 3,
        RD_KAFKA_CONFIG_SOURCE_STATIC_BROKER_CONFIG = 4,
        RD_KAFKA_CONFIG_SOURCE_DEFAULT_CONFIG = 5,
        RD_KAFKA_CONFIG_SOURCE_GROUP_CONFIG = 8,
        RD_KAFKA_CONFIG_SOURCE__CNT = 9,
    }
}
