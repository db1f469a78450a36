//! OIDC client credentials, against a token endpoint on loopback.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use integration::eventually;
use milena::ErrorKind;
use milena::security::{Oidc, Sasl, TokenProvider};

use super::rig::{assert_refused, jwt, path, to, trust};
use super::round_trip_through_renewals;
use super::stand_in::StandIn;

impl StandIn {
    fn oidc(&self) -> Oidc {
        Oidc::with_tls(&self.url(), "billing", "hunter2", trust()).unwrap()
    }
}

fn grant(token_seconds: i64, stated_seconds: i64) -> (u16, String) {
    (200, format!(r#"{{"access_token":"{}","expires_in":{stated_seconds}}}"#, jwt(token_seconds)))
}

#[tokio::test]
async fn records_travel_while_tokens_expire_and_are_fetched_again() {
    let without_lifetime = |_: &_| (200, format!(r#"{{"access_token":"{}"}}"#, jwt(6)));
    let endpoint = StandIn::start(without_lifetime).await;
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
        let endpoint = StandIn::start(|_| grant(3600, 3600)).await;
        let builder = (to("CLEAR").await.set_all(properties.iter().copied()))
            .set("security.protocol", "SASL_PLAINTEXT")
            .set("sasl.mechanism", "OAUTHBEARER")
            .set("sasl.oauthbearer.token.endpoint.url", endpoint.url());
        builder.connect().await.unwrap().ping().await.unwrap();

        let [request] = endpoint.requests().try_into().unwrap();
        let login = BASE64_STANDARD.encode("billing:hunter2");
        assert_eq!([request.method, request.target], ["POST", "/oauth/token"]);
        assert_eq!(request.headers["authorization"], format!("Basic {login}"));
        assert_eq!(Vec::from_iter(request.form.values()), ["client_credentials", "read write"]);
    }
}

#[tokio::test]
async fn a_refusal_is_final_and_an_outage_is_waited_out() {
    let connecting = async |oidc| to("CLEAR").await.sasl(Sasl::oauth_bearer(oidc));
    let refusal = r#"{"error":"invalid_client","error_description":"hunter2 is wrong"}"#;
    let refusing = StandIn::start(|_| (401, refusal.to_owned())).await;
    let reason = "HTTP 401 (invalid_client)";
    assert_refused(connecting(refusing.oidc()).await, ErrorKind::Authentication, reason).await;

    let untrusted = Oidc::new(&refusing.url(), "billing", "hunter2").unwrap();
    assert_refused(connecting(untrusted).await, ErrorKind::Tls, "token endpoint").await;
    assert_eq!(refusing.requests().len(), 1);

    let starting = StandIn::start(|request| match request.number {
        0 => (503, "x".into()),
        1 => (200, "<html>Back soon</html>".into()),
        _ => grant(60, 60),
    })
    .await;
    connecting(starting.oidc()).await.connect().await.unwrap();
}

#[tokio::test]
async fn a_token_that_the_broker_refuses_is_not_kept() {
    let endpoint =
        StandIn::start(|it| grant(if it.number == 0 { -3600 } else { 3600 }, 3600)).await;
    let client = to("CLEAR").await.sasl(Sasl::oauth_bearer(endpoint.oidc())).build().unwrap();
    eventually("a good token", async || client.ping().await.is_ok()).await;
    assert_eq!(endpoint.requests().len(), 2);
}

#[tokio::test]
async fn a_token_serves_to_the_end_of_its_life_while_the_endpoint_is_down() {
    let endpoint =
        StandIn::start(|it| if it.number == 0 { grant(1, 10_000) } else { (503, "x".into()) });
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
