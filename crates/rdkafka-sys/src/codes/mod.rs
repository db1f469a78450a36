//! The two enums of error codes, made from one table.

use std::error::Error;
use std::fmt;

macro_rules! error_codes {
    ($($number:literal, $name:ident, $c_name:ident, $text:literal;)*) => {
        /// An error code of a broker or, if below -1, of the client.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum RDKafkaErrorCode {
            $(#[doc = $text] $name = $number,)*
        }

        /// [`RDKafkaErrorCode`] as librdkafka's header spells it.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, num_enum::TryFromPrimitive)]
        #[repr(i32)]
        #[allow(non_camel_case_types)]
        pub enum rd_kafka_resp_err_t {
            $(#[doc = $text] $c_name = $number,)*
        }

        impl RDKafkaErrorCode {
            pub(crate) fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }

        impl rd_kafka_resp_err_t {
            pub(crate) fn text_with_nul(self) -> &'static str {
                match self {
                    $(Self::$c_name => concat!($text, "\0"),)*
                }
            }

            pub(crate) fn name_with_nul(self) -> &'static str {
                match self {
                    $(Self::$c_name => concat!(stringify!($c_name), "\0"),)*
                }
            }
        }

        impl From<rd_kafka_resp_err_t> for RDKafkaErrorCode {
            fn from(code: rd_kafka_resp_err_t) -> Self {
                match code {
                    $(rd_kafka_resp_err_t::$c_name => Self::$name,)*
                }
            }
        }
    };
}

mod table;

pub use table::{RDKafkaErrorCode, rd_kafka_resp_err_t};

impl fmt::Display for RDKafkaErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?} ({})", self.text())
    }
}

impl Error for RDKafkaErrorCode {}
