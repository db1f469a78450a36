//! The codecs and the client, against the mock registry. The tests on a real one are in `integration`.

mod avro;
mod client;
mod json_schema;
mod protobuf;
mod resolution;

use std::fmt::Debug;

use milena::typed::{Decode, Encode, Input, Output, Part};
use milena::{ErrorKind, Header, Result};
use milena_mock::MockRegistry;
use milena_registry::Registry;

fn start() -> (MockRegistry, Registry) {
    let mock = MockRegistry::start().unwrap();
    let registry = Registry::builder().url(mock.url()).set("max.retries", "0").build().unwrap();
    (mock, registry)
}

/// A value of the topic `t`.
#[derive(Debug, Clone, PartialEq)]
struct Written {
    bytes: Vec<u8>,
    headers: Vec<(&'static str, Vec<u8>)>,
}

impl Written {
    fn under(id: u32, payload: impl AsRef<[u8]>) -> Self {
        Self {
            bytes: [&[0][..], &id.to_be_bytes(), payload.as_ref()].concat(),
            headers: Vec::new(),
        }
    }

    async fn by<T>(codec: &impl Encode<T>, value: &T) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut output = Output::new("t", Part::Value, &mut bytes);
        codec.encode(value, &mut output).await?;
        Ok(Self { headers: output.into_headers(), bytes })
    }

    async fn read<D: Decode>(&self, codec: &D) -> Result<D::Value> {
        let headers =
            Vec::from_iter(self.headers.iter().map(|(name, it)| Header::new(name, Some(it))));
        let input = Input::new("t", Part::Value, &self.bytes, &headers);
        let decoded = codec.decode(input).await;
        assert_eq!(codec.decode_now(&input).is_some(), decoded.is_ok());
        decoded
    }

    fn payload(&self) -> &[u8] {
        &self.bytes[5..]
    }
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, problem: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(problem),
        "no {problem:?} in {error:?}"
    );
}

/// Each of many changes to a good record gives a value or an error of its data, and never a panic.
async fn assert_survives_damage(good: &Written, codec: &impl Decode) {
    let mut refused = 0;
    for index in 5..good.bytes.len() {
        let cut = Written { bytes: good.bytes[..index].to_vec(), ..good.clone() };
        let changed = [0x00, 0x01, 0x02, 0x7F, 0x80, 0xFE, 0xFF].into_iter().flat_map(|byte| {
            [1, 9].map(|count| {
                let mut changed = good.clone();
                changed.bytes.splice(index..=index, vec![byte; count]);
                changed
            })
        });
        for damaged in changed.chain([cut]) {
            if let Err(error) = damaged.read(codec).await {
                assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > good.bytes.len());
}
