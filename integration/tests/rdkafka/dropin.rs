//! What applications rely on in rdkafka, shown on the drop-in by the same source.

extern crate milena_rdkafka as rdkafka;

mod behaviours;
mod closing;
mod oauth;

const IS_DROPIN: bool = true;
