//! MSK's IAM token, checked against AWS's own signer. The credentials are made up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use milena::security::{AwsCredentials, BoxError, MskIam, Sasl};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rig::to;

const KEY_ID: &str = "AKIAMADEUP";
const SECRET: &str = "made/up+secret";
const URL: &str = "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect";

/// The URL inside the token that goes over the wire. Apache Kafka then refuses it.
async fn signed_url(credentials: AwsCredentials) -> String {
    let iam = MskIam::new("eu-west-1", move || {
        std::future::ready(Ok::<_, BoxError>(credentials.clone()))
    });
    let sent = Arc::new(Mutex::new(Vec::new()));
    let tap = sent.clone();
    let builder = to("CLEAR").await.sasl(Sasl::oauth_bearer(iam));
    let builder = builder.connector(move |host: String, port| {
        let ((near, far), tap) = (tokio::io::duplex(1 << 16), tap.clone());
        tokio::spawn(async move {
            let (mut from_broker, mut to_broker) =
                TcpStream::connect((host, port)).await?.into_split();
            let (mut from_client, mut to_client) = tokio::io::split(far);
            tokio::spawn(async move { tokio::io::copy(&mut from_broker, &mut to_client).await });
            while let Ok(byte) = from_client.read_u8().await {
                tap.lock().unwrap().push(byte);
                to_broker.write_u8(byte).await?;
            }
            std::io::Result::Ok(())
        });
        std::future::ready(Ok(near))
    });
    builder.connect().await.unwrap_err();

    let sent = String::from_utf8_lossy(&sent.lock().unwrap()).into_owned();
    let token = sent.split("auth=Bearer ").nth(1).unwrap().split('\x01').next().unwrap();
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap()
}

fn signed_by_aws(session_token: Option<&str>, time: SystemTime) -> BTreeMap<String, String> {
    let identity =
        Credentials::new(KEY_ID, SECRET, session_token.map(Into::into), None, "test").into();
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(900));
    let params = SigningParams::builder().identity(&identity).time(time).settings(settings);
    let params = params.region("eu-west-1").name("kafka-cluster").build().unwrap().into();
    let request = SignableRequest::new("GET", URL, std::iter::empty(), SignableBody::Bytes(&[]));
    let signed = sign(request.unwrap(), &params).unwrap();
    signed
        .output()
        .params()
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

fn percent_decoded(text: &str) -> String {
    let mut parts = text.split('%');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |decoded, part| {
        format!(
            "{decoded}{}{}",
            char::from(u8::from_str_radix(&part[..2], 16).unwrap()),
            &part[2..]
        )
    })
}

#[tokio::test]
async fn the_token_is_the_url_that_awss_signer_makes() {
    for session_token in [None, Some("a/session+token==")] {
        let key = AwsCredentials::new(KEY_ID, SECRET);
        let credentials = session_token.iter().fold(key, AwsCredentials::session_token);
        assert!(!format!("{credentials:?}").contains(SECRET));

        let before = SystemTime::now();
        let url = signed_url(credentials).await;
        let pairs = url.strip_prefix(URL).expect(&url).split('&').filter_map(|p| p.split_once('='));
        let mut ours: BTreeMap<_, _> =
            pairs.map(|(name, value)| (name.to_owned(), percent_decoded(value))).collect();
        assert!(ours.remove("User-Agent").unwrap().starts_with("milena/"));

        let seconds = 0..=before.elapsed().unwrap().as_secs() + 1;
        let theirs = seconds
            .map(|second| signed_by_aws(session_token, before + Duration::from_secs(second)))
            .find(|theirs| theirs["X-Amz-Date"] == ours["X-Amz-Date"]);
        assert_eq!(Some(ours), theirs);
    }
}
