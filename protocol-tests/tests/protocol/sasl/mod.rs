//! SASL against a scripted listener, and the settings of TLS and SASL.

mod gate;
mod mechanisms;
mod sessions;
mod settings;
