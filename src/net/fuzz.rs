//! Fuzz targets for what a connection reads, and for the settings that it is made from.

use std::io::Cursor;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::SecurityChoices;
use super::connector::Stream;
use super::frames::FrameReader;
use crate::config::Config;
use crate::fuzz::Target;
use crate::wire::DECODERS;

const MAX_FRAME: usize = 1 << 20;

/// An API, a version, and bytes that are read both as one response and as a stream of frames.
pub(crate) const FRAMES: Target = Target { name: "frames", seeds: empty_responses, run: respond };

/// The contents of a file. No setting in it makes the fuzzer open another.
pub(crate) const PROPERTIES: Target = Target { name: "properties", seeds: files, run: configure };

/// Zeros make an empty response, except where a flexible layout takes them for a forbidden null.
fn empty_responses() -> Vec<Vec<u8>> {
    let cases = (0..).zip(DECODERS).flat_map(|(api, (versions, _))| {
        (0..versions.len() as u8).map(move |version| [&[api, version][..], &[0; 64]].concat())
    });
    let make_valid = |mut seed: Vec<u8>| {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..200).find_map(|_| {
            let valid = respond(&seed).then(|| seed.clone());
            seed[7..].fill_with(|| u8::from(rng.u8(..3) == 0));
            valid
        })
    };
    cases.filter_map(make_valid).collect()
}

fn respond(input: &[u8]) -> bool {
    let [api, version, bytes @ ..] = input else { return false };
    let (versions, decodes) = &DECODERS[usize::from(*api) % DECODERS.len()];
    let version = versions.start() + i16::from(*version) % versions.len() as i16;

    let mut stream: Stream =
        Box::new(tokio::io::join(Cursor::new(bytes.to_vec()), tokio::io::sink()));
    let (mut reader, cx) = (FrameReader::new(MAX_FRAME), &mut Context::from_waker(Waker::noop()));
    let mut rest = bytes;
    while let Poll::Ready(Ok((_, frame))) = reader.poll_frame(cx, &mut stream, |id| id >= 0) {
        let (size, following) = rest.split_at(4);
        assert_eq!(size, (frame.len() as u32).to_be_bytes());
        rest = following.strip_prefix(&frame[..]).expect("a frame is the bytes that were sent");
    }
    decodes(Bytes::copy_from_slice(bytes), version)
}

fn files() -> Vec<Vec<u8>> {
    let written = [
        "\u{feff}# note\r\nbootstrap.servers = PLAINTEXT://a:1, [::1]:2,b\r\nacks=all\r\n",
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=\\\n \
         a.PlainLoginModule required username='u' password=\"p\\u00e9\";\n",
        "security.protocol: sasl_plaintext\nsasl.mechanisms=SCRAM-SHA-512\nsasl.username=u\n\
         sasl.password=p\npartition.assignment.strategy=range,cooperative-sticky",
        "security.protocol=SSL\nssl.truststore.location=a.jks\nssl.truststore.password=p\n\
         ssl.enabled.protocols=TLSv1.2,TLSv1.3",
    ];
    let utf16 = written[0].encode_utf16().flat_map(u16::to_le_bytes).collect();
    let values = ["1", "true", "60000"];
    let every_key = Config::names().flat_map(|key| values.map(|value| format!("{key}={value}")));
    let every_key = every_key.map(Vec::from).filter(|file| configure(file));
    written.map(Vec::from).into_iter().chain([utf16]).chain(every_key).collect()
}

fn configure(file: &[u8]) -> bool {
    let mut config = Config::new();
    if config.load_bytes(file, "fuzz".as_ref()).is_err() {
        return false;
    }
    let mut properties = config.security.clone();
    let mut setting = |name| properties.take_text(name).unwrap_or_default().to_ascii_uppercase();
    let (protocol, mechanism) = (setting("security.protocol"), setting("sasl.mechanism"));
    let has_password = mechanism == "PLAIN" || mechanism.starts_with("SCRAM");
    match &*protocol {
        "" | "PLAINTEXT" => SecurityChoices::default().resolve(&config).is_ok(),
        "SASL_PLAINTEXT" if has_password => SecurityChoices::default().resolve(&config).is_ok(),
        // Resolving the others would open the files that they name.
        #[cfg(feature = "tls")]
        _ => super::tls::Tls::new().with_properties(&mut properties).is_ok(),
        #[cfg(not(feature = "tls"))]
        _ => true,
    }
}
