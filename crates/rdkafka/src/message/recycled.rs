//! A box for a consumed message that a thread uses again, so that a poll allocates nothing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::borrowed::Consumed;

/// Enough for an application that holds a batch of messages at a time.
const MAX_SPARES: usize = 1024;

type MessageBox = Box<Option<Consumed>>;

thread_local! {
    static SPARES: RefCell<Vec<MessageBox>> = const { RefCell::new(Vec::new()) };
}

/// Both options are `Some` until it is dropped.
pub(super) struct Recycled(Option<MessageBox>);

impl Recycled {
    #[inline]
    pub(super) fn new(message: Consumed) -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        let mut boxed = spare.ok().flatten().unwrap_or_default();
        *boxed = Some(message);
        Self(Some(boxed))
    }
}

impl Deref for Recycled {
    type Target = Consumed;

    #[inline]
    fn deref(&self) -> &Consumed {
        self.0.as_deref().and_then(Option::as_ref).expect("only `drop` empties it")
    }
}

impl DerefMut for Recycled {
    fn deref_mut(&mut self) -> &mut Consumed {
        self.0.as_deref_mut().and_then(Option::as_mut).expect("only `drop` empties it")
    }
}

impl Drop for Recycled {
    #[inline]
    fn drop(&mut self) {
        let Some(mut boxed) = self.0.take() else { return };
        *boxed = None;
        // A thread that is ending has no spares.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(boxed);
            }
        });
    }
}
