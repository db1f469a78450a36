//! The system's allocator, with a count that can be turned off.
//!
//! Counting takes atomic operations that threads contend for, so leaving it on would charge the
//! clients that allocate most for the benchmark's own work.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

use stats_alloc::INSTRUMENTED_SYSTEM;

static IS_COUNTING: AtomicBool = AtomicBool::new(true);

#[global_allocator]
static ALLOCATOR: Switch = Switch;

/// Turns the count of allocations on or off. It starts on.
pub fn set_counting(on: bool) {
    IS_COUNTING.store(on, Ordering::Relaxed);
}

pub(crate) fn allocations() -> u64 {
    let stats = INSTRUMENTED_SYSTEM.stats();
    (stats.allocations + stats.reallocations) as u64
}

struct Switch;

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        unsafe fn $method(&self, $($argument: $type),*) $(-> $output)? {
            if IS_COUNTING.load(Ordering::Relaxed) {
                unsafe { INSTRUMENTED_SYSTEM.$method($($argument),*) }
            } else {
                unsafe { System.$method($($argument),*) }
            }
        }
    )*};
}

// SAFETY: on both paths every call ends in `System` with the caller's own arguments.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Switch {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        realloc(pointer: *mut u8, layout: Layout, size: usize) -> *mut u8;
        dealloc(pointer: *mut u8, layout: Layout);
    }
}
