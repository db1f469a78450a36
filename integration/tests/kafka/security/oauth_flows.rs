//! Every way to a token that properties can choose, each through the token's expiry.

use std::collections::BTreeMap;
use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::join_all;
use integration::{PATIENCE, blocking, eventually, milena_command, output_of, unique};
use milena::{Client, ErrorKind};
use milena_rdkafka::ClientConfig;
use milena_rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};
use tokio::process::Command;

use super::feed::failure_of;
use super::rig::{
    UNSIGNED_TOKENS_FOR_STRIMZI, assert_refused, broker, java_connects, jwt, path, patient, run,
    text,
};
use super::stand_in::{Request, StandIn};

const MODULE: &str =
    "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const JAVA: &str = "sasl.login.callback.handler.class=org.apache.kafka.common.security.\
    oauthbearer.OAuthBearerLoginCallbackHandler";
const STRIMZI: &str = "sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.\
    JaasClientOauthLoginCallbackHandler";
const RETRIEVER: &str =
    "sasl.oauthbearer.jwt.retriever.class=org.apache.kafka.common.security.oauthbearer";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const ASSERTION: &str = "sasl.oauthbearer.assertion";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// It states a third of a token's life, so that a stall of the machine is no late renewal. The first
/// token has expired by the fifth request.
async fn endpoint() -> StandIn {
    StandIn::start(|_| (200, json!({ "access_token": jwt(12), "expires_in": 4 }).to_string())).await
}

/// From lines that bars set apart.
async fn settings(lines: &str) -> Vec<(String, String)> {
    let address = broker().await.bootstrap_for("CLEAR").to_owned();
    let all = format!(
        "bootstrap.servers={address}|security.protocol=SASL_PLAINTEXT|sasl.mechanism=OAUTHBEARER|\
         {lines}"
    );
    all.split('|')
        .filter_map(|line| line.split_once('='))
        .map(|(k, v)| (k.into(), v.into()))
        .collect()
}

/// The command, as it lists the topics with those settings.
async fn listing(lines: &str) -> Command {
    let mut command = milena_command();
    command.args(["topics", "list"]);
    command.args(settings(lines).await.iter().map(|(key, value)| format!("-X{key}={value}")));
    command
}

/// Keeps a client in use until its first token has expired, and gives the endpoint's first request.
/// `ADDRESS` stands for the endpoint's.
async fn through_expiry(lines: &str) -> Request {
    let endpoint = endpoint().await;
    let settings = settings(&lines.replace("ADDRESS", &endpoint.address)).await;
    let client = patient(Client::builder().set_all(settings)).connect().await.expect(lines);
    eventually(lines, async || {
        client.ping().await.expect(lines);
        endpoint.requests().len() > 4
    })
    .await;
    endpoint.requests().remove(0)
}

async fn javas_request(lines: &str) -> Request {
    let endpoint = endpoint().await;
    let settings = settings(&lines.replace("ADDRESS", &endpoint.address)).await;
    java_connects(&settings, UNSIGNED_TOKENS_FOR_STRIMZI).await.expect(lines);
    endpoint.requests().remove(0)
}

fn saved(text: &str) -> String {
    let file = path(&unique("saved"));
    fs::write(&file, text).unwrap();
    file
}

fn form(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// Checks the signature with OpenSSL, and gives the header and the claims, with times from `iat`.
fn opened(assertion: &str, key: &str) -> [Value; 2] {
    let (message, signature) = assertion.rsplit_once('.').unwrap();
    let (signature, file) = (BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap(), saved(""));
    if signature.len() == 64 {
        let hex = |half: &[u8]| String::from_iter(half.iter().map(|byte| format!("{byte:02x}")));
        let (r, s) = (hex(&signature[..32]), hex(&signature[32..]));
        let layout =
            saved(&format!("asn1=SEQUENCE:both\n[both]\nr=INTEGER:0x{r}\ns=INTEGER:0x{s}"));
        run(&format!("openssl asn1parse -genconf {layout} -out {file}"));
    } else {
        fs::write(&file, signature).unwrap();
    }
    run(&format!("openssl dgst -sha256 -prverify {key} -signature {file} {}", saved(message)));

    let parse =
        |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).unwrap());
    let [header, mut claims] =
        <[_; 2]>::from(message.split_once('.').unwrap()).map(|it| parse(it).unwrap());
    for time in ["nbf", "exp", "iat"] {
        claims[time] = (claims[time].as_i64().unwrap() - claims["iat"].as_i64().unwrap()).into();
    }
    claims["jti"] = claims["jti"].as_str().map(str::len).into();
    [header, claims]
}

#[tokio::test]
async fn javas_flows_make_the_requests_that_java_makes() {
    let template = saved(r#"{"header": {"kid": "k1"}, "payload": {"tenant": "t1"}}"#);
    let signed = |key: &str| {
        format!(
            "{ASSERTION}.private.key.file={}|{ASSERTION}.claim.iss=billing|{ASSERTION}.claim.aud=idp|\
             {ASSERTION}.claim.exp.seconds=99|{ASSERTION}.claim.jti.include=true|\
             {ASSERTION}.template.file={template}",
            path(key)
        )
    };
    let (id, jwt_bearer) = (
        "sasl.oauthbearer.client.credentials.client.id=bill ing",
        format!("{RETRIEVER}.JwtBearerJwtRetriever"),
    );
    let flows = [
        (
            format!(
                "{id}|sasl.oauthbearer.client.credentials.client.secret=a&b|\
                 {RETRIEVER}.ClientCredentialsJwtRetriever"
            ),
            "",
        ),
        (format!("{id}|{ASSERTION}.file={}", saved(&(jwt(600) + "c2lnbmVk"))), ""),
        (format!("{id}|{}", signed("rsa.key")), "rsa.key"),
        (
            format!("{jwt_bearer}|{}|{ASSERTION}.algorithm=ES256", signed("client.key")),
            "client.key",
        ),
    ];
    let compare = async |(lines, key): &(String, &str)| {
        let lines = format!(
            "{JAVA}|{MODULE};|{URL}=http://ADDRESS/token|sasl.oauthbearer.scope=kafka|\
             sasl.login.connect.timeout.ms=60000|sasl.login.refresh.window.factor=0.8|{lines}"
        );
        let [ours, theirs] =
            [through_expiry(&lines).await, javas_request(&lines).await].map(|mut it| {
                let signed =
                    ["assertion", "client_assertion"].into_iter().filter(|_| !key.is_empty());
                let assertions = Vec::from_iter(
                    signed.map(|name| it.form.remove(name).map(|it| opened(&it, key))),
                );
                (it.method, it.target, it.headers.remove("authorization"), it.form, assertions)
            });
        assert_eq!(ours, theirs);
    };
    join_all(flows.iter().map(compare)).await;
}

#[tokio::test]
async fn strimzis_flows_beside_its_handler_and_librdkafkas_make_the_expected_requests() {
    let strimzi = |options: &str| {
        format!(
            "{STRIMZI}|{MODULE} oauth.token.endpoint.uri='https://ADDRESS/token' \
             oauth.client.id=billing \
             oauth.ssl.truststore.location='{}' oauth.ssl.truststore.password=throwaway \
             oauth.ssl.truststore.type=PKCS12 oauth.connect.timeout.seconds='60' \
             oauth.http.retries='1' {options};",
            path("ca.store")
        )
    };
    let (credentials, client) = (("grant_type", "client_credentials"), ("client_id", "billing"));
    let supplied = saved("a.b.c\r\n");
    let flows = [
        (
            strimzi("oauth.client.secret=s oauth.scope=a oauth.audience=b"),
            true,
            form(&[credentials, ("scope", "a"), ("audience", "b")]),
        ),
        (
            strimzi("oauth.refresh.token=r1"),
            false,
            form(&[("grant_type", "refresh_token"), ("refresh_token", "r1"), client]),
        ),
        (
            strimzi(
                "oauth.client.secret=s oauth.password.grant.username=ann \
                 oauth.password.grant.password='a&b=c'",
            ),
            true,
            form(&[("grant_type", "password"), ("username", "ann"), ("password", "a&b=c")]),
        ),
        (
            strimzi(&format!("oauth.client.assertion.location='{supplied}'")),
            false,
            form(&[
                credentials,
                client,
                ("client_assertion", "a.b.c"),
                ("client_assertion_type", ASSERTION_TYPE),
            ]),
        ),
        (
            format!(
                "{URL}=ADDRESS/token|sasl.oauthbearer.grant.type={JWT_BEARER}|\
                 {ASSERTION}.file={supplied}"
            ),
            false,
            form(&[("grant_type", JWT_BEARER), ("assertion", "a.b.c")]),
        ),
    ];
    let basic = format!("Basic {}", BASE64_STANDARD.encode("billing:s"));
    let others = join_all(flows.iter().map(async |(lines, has_secret, form)| {
        let mut requests = vec![through_expiry(lines).await];
        if lines.contains(STRIMZI) {
            let mut theirs = javas_request(lines).await;
            // Strimzi's handler sends the end of a file's line along.
            theirs.form.values_mut().for_each(|value| value.truncate(value.trim_end().len()));
            requests.push(theirs);
        }
        for request in requests {
            assert_eq!(
                (request.headers.get("authorization"), &request.form),
                (has_secret.then_some(&basic), form)
            );
        }
    }));
    let azure = format!(
        "{URL}=http://ADDRESS/metadata/identity/oauth2/token|sasl.oauthbearer.method=oidc|\
         sasl.oauthbearer.metadata.authentication.type=azure_imds|\
         sasl.oauthbearer.config=query=api-version=2018-02-01&resource=api://kafka"
    );
    let (_, azure) = tokio::join!(others, through_expiry(&azure));
    assert_eq!((&*azure.method, &*azure.headers["metadata"]), ("GET", "true"));
    assert_eq!(
        azure.target,
        "/metadata/identity/oauth2/token?api-version=2018-02-01&resource=api://kafka"
    );
}

#[tokio::test]
async fn a_token_in_a_file_is_read_again_when_it_has_been_renewed() {
    let files = [saved(&jwt(3600)), saved(&jwt(3600))];
    let javas = format!("{JAVA}|{MODULE};|{URL}=file://{}", files[0]);
    let strimzis = format!("{STRIMZI}|{MODULE} oauth.access.token.location='{}';", files[1]);
    let renew = async |(lines, file): (String, &String)| {
        let client =
            patient(Client::builder().set_all(settings(&lines).await)).connect().await.unwrap();
        fs::write(file, jwt(-3600)).unwrap();
        eventually("the expired token to be shown", async || client.ping().await.is_err()).await;
        fs::write(file, format!("\u{feff}{}\r\n", jwt(3600))).unwrap();
        eventually("the new token to be shown", async || client.ping().await.is_ok()).await;
    };
    join_all([javas, strimzis].into_iter().zip(&files).map(renew)).await;
}

#[tokio::test]
async fn a_token_may_stand_in_strimzis_line() {
    let settings =
        settings(&format!("{STRIMZI}|{MODULE} oauth.access.token='{}';", jwt(3600))).await;
    java_connects(&settings, UNSIGNED_TOKENS_FOR_STRIMZI).await.unwrap();
    patient(Client::builder().set_all(settings)).connect().await.unwrap();
}

#[tokio::test]
async fn an_http_endpoint_needs_no_tls_of_any_kind() {
    let (proxy, no_store) = (endpoint().await, saved(""));
    let through_proxy = async |scheme: &str| {
        let lines = format!(
            "{URL}=http://login.test/token|sasl.oauthbearer.client.id=a|\
             sasl.oauthbearer.client.secret=b"
        );
        let mut command = listing(&lines).await;
        command.env("HTTP_PROXY", format!("{scheme}://{}", proxy.address));
        command.env("SSL_CERT_FILE", &no_store).env_remove("SSL_CERT_DIR");
        command
    };
    let output = output_of(&mut through_proxy("http").await).await;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(proxy.requests()[0].target, "http://login.test/token");
    assert!(failure_of(&mut through_proxy("https").await).await.contains("an http URL too"));
}

#[tokio::test]
async fn the_drop_in_takes_librdkafkas_keys_for_assertions_and_azure() {
    let request_with = async |lines: String| {
        let endpoint = endpoint().await;
        let lines =
            format!("sasl.oauthbearer.method=oidc|{URL}=http://{}/t|{lines}", endpoint.address);
        let consumer: BaseConsumer =
            ClientConfig::from_iter(settings(&lines).await).create().expect(&lines);
        blocking(move || consumer.fetch_metadata(None, PATIENCE).map(drop)).await.expect(&lines);
        endpoint.requests().remove(0)
    };
    let signed = request_with(format!(
        "sasl.oauthbearer.grant.type={JWT_BEARER}|{ASSERTION}.private.key.pem={}|\
         {ASSERTION}.claim.iss=billing|{ASSERTION}.claim.aud=idp|{ASSERTION}.claim.sub=orders",
        text("rsa.key")
    ));
    let azure = request_with(
        "sasl.oauthbearer.metadata.authentication.type=azure_imds|\
         sasl.oauthbearer.config=query=resource=api://kafka"
            .to_owned(),
    );
    let (signed, azure) = tokio::join!(signed, azure);
    let [_, claims] = opened(&signed.form["assertion"], "rsa.key");
    assert_eq!(["iss", "aud", "sub"].map(|name| &claims[name]), ["billing", "idp", "orders"]);
    assert_eq!([&*azure.target, &azure.headers["metadata"]], ["/t?resource=api://kafka", "true"]);
}

#[tokio::test]
async fn an_endpoint_is_reached_through_the_proxy_unless_that_is_ruled_out() {
    let (proxy, direct) = (endpoint().await, endpoint().await);
    let succeeds = async |url: &str, no_proxy: &str| {
        let lines = format!(
            "{URL}={url}|sasl.oauthbearer.client.id=a|sasl.oauthbearer.client.secret=b|\
             https.ca.location={}",
            path("ca.crt")
        );
        let mut command = listing(&lines).await;
        command.env("HTTPS_PROXY", format!("http://{}", proxy.address));
        let output = output_of(command.env("NO_PROXY", no_proxy)).await;
        assert!(output.status.success(), "{output:?}");
    };
    succeeds(&direct.url(), "127.0.0.0/8").await;
    let asked_directly = direct.requests().len();
    assert!(asked_directly > 0 && proxy.requests().is_empty());
    succeeds(&direct.url(), "other.test").await;
    assert_eq!(direct.requests().len(), asked_directly);
    assert!(proxy.requests()[0].was_tunnelled);
}

#[tokio::test]
async fn an_endpoint_that_misbehaves_gives_an_error_without_the_secret() {
    let lines = |address: &str| {
        format!(
            "{URL}=http://{address}/?key=hunter2|sasl.oauthbearer.client.id=a|\
             sasl.oauthbearer.client.secret=hunter2"
        )
    };
    let redirecting = StandIn::start(|_| (307, String::new())).await;
    let builder = Client::builder().set_all(settings(&lines(&redirecting.address)).await);
    assert_refused(patient(builder), ErrorKind::Authentication, "HTTP 307").await;

    let endless = StandIn::start(|_| (200, " ".repeat(2 << 20))).await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    for (address, read_millis, reason) in [
        (endless.address, "60000", "over 1 MiB"),
        (silent.local_addr().unwrap().to_string(), "50", "no answer in time"),
    ] {
        let builder = patient(Client::builder().set_all(settings(&lines(&address)).await));
        let builder = builder
            .set("sasl.login.read.timeout.ms", read_millis)
            .set("sasl.login.connect.timeout.ms", read_millis);
        let error = builder.build().unwrap().ping().await.unwrap_err();
        assert!(error.is_retriable() && error.to_string().contains(reason), "{error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
