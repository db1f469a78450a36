//! What applications rely on in rdkafka, shown on the real crate.

mod behaviours;

const IS_DROPIN: bool = false;
