//! OIDC client credentials, against a token endpoint on loopback.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use integration::eventually;
use milena::ErrorKind;
use milena::security::{Oidc, Sasl, TokenProvider};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::rig::{acceptor, assert_refused, jwt, path, to, trust};
use super::round_trip_through_renewals;

struct Endpoint {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Endpoint {
    /// `answer` has the request's number, and gives the status and the body.
    async fn start(answer: impl Fn(usize) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/oauth/token", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (seen, acceptor) = (requests.clone(), acceptor("broker.chain", "broker.key"));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let Ok(mut stream) = acceptor.accept(socket).await else { continue };
                // The request is small, and comes in one TLS record.
                let mut request = Vec::with_capacity(4096);
                let Ok(1..) = stream.read_buf(&mut request).await else { continue };
                let (status, body) = answer(seen.lock().unwrap().len());
                seen.lock().unwrap().push(String::from_utf8(request).unwrap());
                let response = format!(
                    "HTTP/1.1 {status} \r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
                    body.len()
                );
                let _client_left = stream.write_all(response.as_bytes()).await;
            }
        });
        Self { url, requests }
    }

    fn oidc(&self) -> Oidc {
        Oidc::with_tls(&self.url, "billing", "hunter2", trust()).unwrap()
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn grant(token_seconds: i64, stated_seconds: i64) -> (u16, String) {
    (200, format!(r#"{{"access_token":"{}","expires_in":{stated_seconds}}}"#, jwt(token_seconds)))
}

#[tokio::test]
async fn records_travel_while_tokens_expire_and_are_fetched_again() {
    let without_lifetime = |_| (200, format!(r#"{{"access_token":"{}"}}"#, jwt(6)));
    let endpoint = Endpoint::start(without_lifetime).await;
    let sasl = Sasl::oauth_bearer(endpoint.oidc());
    round_trip_through_renewals(to("SECURE").await.tls(trust()).sasl(sasl)).await;
    assert!(endpoint.requests().len() >= 2);
}

#[tokio::test]
async fn javas_properties_and_librdkafkas_make_the_same_request_once_for_all_connections() {
    let ca = path("ca.crt");
    let jaas = format!(
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
         clientId='billing' clientSecret='hunter2' scope='read write' extension_pool='p1' \
         ssl.truststore.type=PEM ssl.truststore.location='{ca}';"
    );
    let handler = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler";
    let java = [("sasl.jaas.config", &*jaas), ("sasl.login.callback.handler.class", handler)];
    let librdkafka = [
        ("sasl.oauthbearer.method", "OIDC"),
        ("sasl.oauthbearer.client.id", "billing"),
        ("sasl.oauthbearer.client.secret", "hunter2"),
        ("sasl.oauthbearer.scope", "read write"),
        ("sasl.oauthbearer.extensions", "pool=p1"),
        ("https.ca.location", &ca),
    ];
    for properties in [&java[..], &librdkafka] {
        let endpoint = Endpoint::start(|_| grant(3600, 3600)).await;
        let builder = (to("CLEAR").await.set_all(properties.iter().copied()))
            .set("security.protocol", "SASL_PLAINTEXT")
            .set("sasl.mechanism", "OAUTHBEARER")
            .set("sasl.oauthbearer.token.endpoint.url", &endpoint.url);
        builder.connect().await.unwrap().ping().await.unwrap();

        let [request] = endpoint.requests().try_into().unwrap();
        let login = BASE64_STANDARD.encode("billing:hunter2");
        assert!(request.starts_with("POST /oauth/token HTTP/1.1\r\n"), "{request}");
        assert!(request.contains(&format!("\r\nAuthorization: Basic {login}\r\n")), "{request}");
        assert!(request.ends_with("\r\n\r\ngrant_type=client_credentials&scope=read%20write"));
    }
}

#[tokio::test]
async fn a_refusal_is_final_and_an_outage_is_waited_out() {
    let connecting = async |oidc| to("CLEAR").await.sasl(Sasl::oauth_bearer(oidc));
    let refusal = r#"{"error":"invalid_client","error_description":"hunter2 is wrong"}"#;
    let refusing = Endpoint::start(|_| (401, refusal.to_owned())).await;
    let reason = "HTTP 401 (invalid_client)";
    assert_refused(connecting(refusing.oidc()).await, ErrorKind::Authentication, reason).await;

    let untrusted = Oidc::new(&refusing.url, "billing", "hunter2").unwrap();
    assert_refused(connecting(untrusted).await, ErrorKind::Tls, "token endpoint").await;
    assert_eq!(refusing.requests().len(), 1);

    let starting = Endpoint::start(|n| match n {
        0 => (503, "x".into()),
        1 => (200, "<html>Back soon</html>".into()),
        _ => grant(60, 60),
    })
    .await;
    connecting(starting.oidc()).await.connect().await.unwrap();
}

#[tokio::test]
async fn a_token_that_the_broker_refuses_is_not_kept() {
    let endpoint = Endpoint::start(|n| grant(if n == 0 { -3600 } else { 3600 }, 3600)).await;
    let client = to("CLEAR").await.sasl(Sasl::oauth_bearer(endpoint.oidc())).build().unwrap();
    eventually("a good token", async || client.ping().await.is_ok()).await;
    assert_eq!(endpoint.requests().len(), 2);
}

#[tokio::test]
async fn a_token_serves_to_the_end_of_its_life_while_the_endpoint_is_down() {
    let endpoint = Endpoint::start(|n| if n == 0 { grant(1, 10_000) } else { (503, "x".into()) });
    let endpoint = endpoint.await;
    let oidc = endpoint.oidc();
    let token_after = async |seconds| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        oidc.token().await
    };
    token_after(0).await.unwrap();
    token_after(7000).await.unwrap();
    assert_eq!(endpoint.requests().len(), 1);
    token_after(2000).await.unwrap();
    assert!(token_after(2000).await.unwrap_err().to_string().contains("HTTP 503"));
}
