//! The certificates that rustls alone refuses, on real listeners and beside the Java client.

use integration::{Cluster, Spec, output_of};
use kafka_launcher::{Certificate, LOOPBACK};
use milena::{Client, ErrorKind};

use super::rig::{assert_refused, certificates, issue, java_connects, path, patient, run, trust};

const PSS: &str = "-sigopt rsa_padding_mode:pss";

/// Each kind's name, extensions and options for signing. All have `localhost` as the common name.
fn kinds() -> [(&'static str, String, &'static str); 5] {
    [
        ("bare", String::new(), ""),
        ("unnamed", "keyUsage=digitalSignature".into(), ""),
        ("ca", format!("basicConstraints=critical,CA:TRUE\n{LOOPBACK}"), ""),
        ("policies", format!("certificatePolicies=critical,1.2.3.4\n{LOOPBACK}"), ""),
        ("pss", LOOPBACK.into(), PSS),
    ]
}

fn listening(spec: Spec, name: &str, certificate: Certificate<'_>) -> Spec {
    issue(name, certificate);
    spec.tls_listener(name, "SSL", certificates(), name).property("num.network.threads", "1")
}

fn only_tls_1_2(spec: Spec, name: &str) -> Spec {
    spec.property(
        &format!("listener.name.{}.ssl.enabled.protocols", name.to_lowercase()),
        "TLSv1.2",
    )
}

fn settings(cluster: &Cluster, listener: &str, ca: &str) -> Vec<(&'static str, String)> {
    vec![
        ("bootstrap.servers", cluster.bootstrap_for(listener).to_owned()),
        ("security.protocol", "SSL".to_owned()),
        ("ssl.truststore.type", "PEM".to_owned()),
        ("ssl.truststore.location", path(ca)),
    ]
}

#[tokio::test]
async fn each_old_kind_connects_unless_it_is_forged_expired_or_misnamed() {
    let root = Certificate {
        rsa_bits: Some(2048),
        subject: Some("/CN=Recipe"),
        ..Certificate::authority(None)
    };
    issue("recipe", root);
    issue("forger", root);
    let mut spec = Cluster::spec();
    for (kind, extensions, signing) in kinds() {
        let good = Certificate {
            extensions: &extensions,
            signing,
            subject: Some("/CN=localhost"),
            ..Certificate::leaf("recipe")
        };
        let elsewhere = extensions.replace("localhost", "elsewhere.test");
        for (flaw, certificate) in [
            ("GOOD", good),
            ("OLD", good),
            ("FORGED", Certificate { issuer: Some("forger"), ..good }),
            ("EXPIRED", Certificate { age_in_days: 3, ..good }),
            (
                "MISNAMED",
                Certificate { extensions: &elsewhere, subject: Some("/CN=elsewhere.test"), ..good },
            ),
        ] {
            spec = listening(spec, &format!("{}{flaw}", kind.to_uppercase()), certificate);
        }
        spec = only_tls_1_2(spec, &format!("{kind}OLD"));
    }
    let cluster = Cluster::start(spec).await;

    for (kind, ..) in kinds() {
        let settings =
            |flaw| settings(&cluster, &format!("{}{flaw}", kind.to_uppercase()), "recipe.crt");
        let milena = |flaw| patient(Client::builder().set_all(settings(flaw)));
        for flaw in ["GOOD", "OLD"] {
            milena(flaw).connect().await.unwrap().ping().await.unwrap();
            java_connects(&settings(flaw), &[]).await.unwrap();
        }
        for (flaw, reason) in
            [("FORGED", "not signed by"), ("EXPIRED", "has expired"), ("MISNAMED", "host name")]
        {
            assert_refused(milena(flaw), ErrorKind::Tls, reason).await;
            assert!(java_connects(&settings(flaw), &[]).await.unwrap_err().contains("SSL"));
        }
        assert_refused(
            milena("GOOD").set("ssl.strict.verification", "true"),
            ErrorKind::Tls,
            "old",
        )
        .await;
        assert_refused(
            milena("GOOD").set("ssl.truststore.location", path("ca.crt")),
            ErrorKind::Tls,
            "unknown CA",
        )
        .await;
        milena("MISNAMED")
            .set("ssl.endpoint.identification.algorithm", "")
            .connect()
            .await
            .unwrap();

        // The same CA, as one of the system's.
        let mut command = integration::milena_command();
        command.args([
            "topics",
            "list",
            "-b",
            &settings("GOOD")[0].1,
            "-X",
            "security.protocol=SSL",
        ]);
        let output = output_of(command.env("SSL_CERT_FILE", path("recipe.crt"))).await;
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.contains("unknown CA") && errors.contains("ssl.ca.location"), "{errors}");
    }
}

#[tokio::test]
async fn an_algorithm_that_is_lacking_is_named() {
    issue("signer", Certificate { rsa_bits: Some(2048), ..Certificate::authority(None) });
    run("openssl genpkey -genparam -algorithm DSA -pkeyopt pbits:2048 -pkeyopt qbits:256 -out \
         dsa.params");
    let leaf = Certificate::leaf("signer");
    let with_key = |key| Certificate { key, ..leaf };
    let p521 = "ec -pkeyopt ec_paramgen_curve:P-521";
    issue("p521-ca", Certificate { key: p521, ..Certificate::authority(Some("signer")) });
    let aws_lc = "P-521, which this build lacks; milena's `aws-lc-rs` feature";
    let cases = [
        ("P521", with_key(p521), aws_lc),
        ("P521OLD", with_key(p521), aws_lc),
        ("UNDERP521", Certificate::leaf("p521-ca"), aws_lc),
        ("ED448", with_key("ed448"), "Ed448, which no feature"),
        ("PSSKEY", with_key("rsa-pss"), "only for RSA-PSS"),
        ("DSA", with_key("dsa:dsa.params"), "DSA"),
        ("SHORT", with_key("rsa:1024"), "RSA of 1024 bits, which is too weak"),
        ("SHA1", Certificate { signing: "-sha1", ..leaf }, "RSA with SHA-1, which is too weak"),
    ];
    let spec = cases.iter().fold(Cluster::spec(), |spec, (name, it, _)| listening(spec, name, *it));
    let cluster = Cluster::start(only_tls_1_2(spec, "P521OLD")).await;
    for (listener, _, reason) in cases {
        let builder = Client::builder().set_all(settings(&cluster, listener, "signer.crt"));
        assert_refused(patient(builder), ErrorKind::Tls, reason).await;
    }
    let own = Client::builder()
        .brokers("kafka.test")
        .tls(trust().identity_pkcs12(path("P521.store"), "throwaway"));
    assert_refused(own, ErrorKind::Config, aws_lc).await;
}
