//! What may cross `catch_unwind` in rdkafka may do so here.
//!
//! The compiler cannot see through the boxed closures and tokio's handles inside these types. A
//! panic leaves none of them half changed, since the application's code never runs under a lock.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::ClientConfig;
use crate::client::ClientInner;
use crate::consumer::{BaseConsumer, ConsumerContext, MessageStream};
use crate::mocking::Mock;
use crate::producer::{BaseProducer, Partitioner, ProducerContext};

macro_rules! unwind_safe {
    ($($marker:ident),*) => {$(
        impl $marker for ClientConfig {}
        impl $marker for Mock {}
        impl<C: ConsumerContext + RefUnwindSafe> $marker for BaseConsumer<C> {}
        impl<C: ConsumerContext + RefUnwindSafe> $marker for MessageStream<'_, C> {}
        impl $marker for ClientInner {}
        impl<C: ProducerContext<P> + RefUnwindSafe, P: Partitioner> $marker for BaseProducer<C, P> {}
    )*};
}

unwind_safe!(UnwindSafe, RefUnwindSafe);
