//! A schema registry behind TLS and OAuth, with stand-ins for it and for the token endpoint.

use milena::ErrorKind;
use milena_registry::Registry;

use super::rig::path;
use super::stand_in::StandIn;

#[tokio::test]
async fn one_file_sets_up_tls_and_tokens_and_a_revoked_token_is_replaced() {
    let issue = |number| format!(r#"{{"access_token": "t{number}", "expires_in": 3600}}"#);
    let ca = path("ca.crt");
    for login in [
        "bearer.auth.issuer.endpoint.url=URL\nbearer.auth.client.id=billing\n\
         bearer.auth.client.secret=hunter2\nbearer.auth.scope=schemas",
        "bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT\n\
         sasl.oauthbearer.token.endpoint.url=URL\nsasl.jaas.config=OAuthBearerLoginModule required \
         clientId='billing' clientSecret='hunter2' scope='schemas';",
    ] {
        let endpoint = StandIn::start(move |request| (200, issue(request.number))).await;
        let server = StandIn::start(|request| match &*request.headers["authorization"] {
            "Bearer t1" => (200, r#"["s"]"#.to_owned()),
            _ => (401, String::new()),
        });
        let server = server.await;
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "bootstrap.servers=localhost:1\nschema.registry.url=https://{}/api\nhttps.ca.location={ca}\n\
             bearer.auth.logical.cluster=lsrc-1\nbearer.auth.identity.pool.id=pool-1\n{}",
            server.address,
            login.replace("URL", &endpoint.url())
        );
        std::fs::write(&file, text).unwrap();

        let untrusting = Registry::builder()
            .load_file(&file)
            .set("bearer.auth.credentials.source", "STATIC_TOKEN");
        let error = untrusting
            .set("bearer.auth.token", "t1")
            .build()
            .unwrap()
            .subjects()
            .await
            .unwrap_err();
        assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Registry, false));
        assert!(error.to_string().contains("schema.registry.ssl."), "{error}");

        let builder = Registry::builder()
            .load_file(&file)
            .set("schema.registry.ssl.truststore.location", &ca);
        let registry = builder.build().unwrap();
        for _ in 0..3 {
            assert_eq!(registry.subjects().await.unwrap(), ["s"]);
        }
        let (asked, last) = (endpoint.requests(), server.requests().pop().unwrap());
        assert_eq!((asked.len(), &*asked[0].form["scope"]), (2, "schemas"));
        let headers =
            ["target-sr-cluster", "confluent-identity-pool-id"].map(|it| &*last.headers[it]);
        assert_eq!((&*last.target, headers), ("/api/subjects", ["lsrc-1", "pool-1"]));
    }
}

#[tokio::test]
async fn what_is_no_registrys_answer_is_an_outage_or_a_refusal_and_never_an_unknown_schema() {
    for (status, body, is_outage) in [
        (200, "<html>log in</html>".to_owned(), false),
        (200, " ".repeat(17 << 20), false),
        (302, String::new(), false),
        (403, String::new(), false),
        (404, "page not found".to_owned(), false),
        (429, String::new(), true),
        (502, "<html>bad gateway</html>".to_owned(), true),
    ] {
        let server = StandIn::start(move |_| (status, body.clone())).await;
        let builder = Registry::builder().url(format!("http://{}", server.address));
        let error = builder.set("max.retries", "0").build().unwrap().schema(1).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_retriable()),
            (ErrorKind::Registry, is_outage),
            "{error}"
        );
    }
}
