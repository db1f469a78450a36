//! A box for a consumed message that a thread uses again, so that a poll allocates nothing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::borrowed::Consumed;

/// Enough for an application that holds a batch of messages at a time.
const MAX_SPARES: usize = 1024;

type Room = Box<Option<Consumed>>;

thread_local! {
    static SPARES: RefCell<Vec<Room>> = const { RefCell::new(Vec::new()) };
}

/// Both options are full until it is dropped.
pub(super) struct Recycled(Option<Room>);

impl Recycled {
    #[inline]
    pub(super) fn new(message: Consumed) -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        let mut room = spare.ok().flatten().unwrap_or_default();
        *room = Some(message);
        Self(Some(room))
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
        let Some(mut room) = self.0.take() else { return };
        *room = None;
        // A thread that is ending has no spares.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(room);
            }
        });
    }
}
