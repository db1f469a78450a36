//! The forms that certificates and keys come in.

use std::fs;

use integration::in_time;
use kafka_launcher::Certificate;
use milena::security::Tls;
use milena::{Client, ErrorKind};

use super::rig::{
    assert_refused, broker, issue, java_connects, path, patient, run, text, to, trust,
};

async fn assert_admitted(what: &str, tls: Tls) {
    to("MUTUAL").await.tls(tls).connect().await.unwrap_or_else(|error| panic!("{what}: {error}"));
}

#[track_caller]
fn assert_unusable(tls: Tls, reason: &str) {
    let error = Client::builder().brokers("kafka.test").tls(tls).build().unwrap_err().to_string();
    assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
}

fn export(file: &str, options: &str) {
    run(&format!(
        "openssl pkcs12 -export -inkey client.key -in client.crt -certfile intermediate.crt \
         -out {file} {options}"
    ));
}

#[tokio::test]
async fn private_keys_are_read_in_every_form_that_openssl_writes() {
    for (index, (owner, conversion)) in [
        ("client", "ec"),
        ("client", "ec -aes128"),
        ("client", "pkcs8 -topk8"),
        ("client", "pkcs8 -topk8 -v2 aes192 -v2prf hmacWithSHA512"),
        ("client", "pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1"),
        ("client", "pkcs8 -topk8 -v1 PBE-SHA1-3DES"),
        ("client", "pkcs8 -topk8 -v1 PBE-MD5-DES -provider legacy -provider default"),
        ("rsa", "rsa -traditional"),
        ("rsa", "rsa -traditional -des3"),
        ("rsa", "rsa -traditional -aes256"),
    ]
    .into_iter()
    .enumerate()
    {
        let key = format!("form-{index}.key");
        run(&format!("openssl {conversion} -in {owner}.key -out {key} -passout pass:sécret"));
        let tls = trust().identity_files(path(&format!("{owner}.chain")), path(&key));
        assert_admitted(conversion, tls.clone().key_password("sécret")).await;
        if text(&key).contains("ENCRYPTED") {
            assert_unusable(tls.clone(), "set ssl.key.password");
            assert_unusable(tls.key_password("hunter2"), "password is wrong");
        }
    }
}

#[tokio::test]
async fn pkcs12_stores_are_read_in_every_form_that_openssl_writes() {
    for (index, (options, password)) in [
        ("", "sécret"),
        ("", ""),
        ("-legacy", "sécret"),
        ("-legacy", ""),
        ("-legacy -certpbe PBE-SHA1-RC2-128", "secret"),
        ("-macalg sha512 -certpbe AES-128-CBC -noiter -nomaciter", "secret"),
        ("-nomac -certpbe NONE -keypbe NONE", ""),
    ]
    .into_iter()
    .enumerate()
    {
        let file = format!("form-{index}.p12");
        export(&file, &format!("{options} -passout pass:{password}"));
        assert_admitted(options, trust().identity_pkcs12(path(&file), password)).await;
        if !options.contains("-nomac ") {
            assert_unusable(trust().identity_pkcs12(path(&file), "hunter2"), "password is wrong");
        }
    }
}

#[tokio::test]
async fn of_several_keys_in_a_java_store_the_one_from_a_listed_issuer_is_shown() {
    issue("bare-client", Certificate { extensions: "", ..Certificate::leaf("intermediate") });
    for kind in ["JKS", "JCEKS", "PKCS12"] {
        let (file, key_password) =
            (format!("several.{kind}"), if kind == "PKCS12" { "secret" } else { "another" });
        let store =
            format!("-destkeystore {file} -deststoretype {kind} -deststorepass secret -noprompt");
        for owner in ["foreign", "bare-client"] {
            run(&format!(
                "keytool -J-XX:TieredStopAtLevel=1 -importkeystore -srckeystore {owner}.store \
                 -srcstorepass throwaway \
                 -srcalias 1 -destalias {owner} -destkeypass {key_password} {store}"
            ));
        }
        run(&format!(
            "keytool -importcert -file ca.crt -keystore {file} -storetype {kind} -storepass \
             secret -noprompt"
        ));
        let mut settings = vec![
            ("bootstrap.servers".to_owned(), broker().await.bootstrap_for("MUTUAL").to_owned()),
            ("security.protocol".to_owned(), "SSL".to_owned()),
            ("ssl.key.password".to_owned(), key_password.to_owned()),
        ];
        for store in ["ssl.truststore", "ssl.keystore"] {
            let values = [("type", kind), ("location", &path(&file)), ("password", "secret")];
            settings
                .extend(values.map(|(key, value)| (format!("{store}.{key}"), value.to_owned())));
        }
        java_connects(&settings, &[]).await.unwrap();
        patient(Client::builder().set_all(settings)).connect().await.expect(kind);
        assert_unusable(Tls::new().ca_pkcs12(path(&file), "hunter2"), "password is wrong");
    }
    // Only keys are encrypted in a JKS store.
    to("TLS").await.tls(Tls::new().ca_file(path("several.JKS"))).connect().await.unwrap();
    assert_unusable(trust().identity_pkcs12(path("several.JKS"), "secret"), "set ssl.key.password");
    for kind in ["JKS", "JCEKS"] {
        let whole = fs::read(path(&format!("several.{kind}"))).unwrap();
        for cut in (4..whole.len()).step_by(7) {
            fs::write(path("cut.jks"), &whole[..cut]).unwrap();
            assert_unusable(Tls::new().ca_file(path("cut.jks")), "damaged");
        }
    }
}

#[tokio::test]
async fn a_certificate_from_an_issuer_that_the_broker_does_not_list_is_not_shown() {
    let tls = trust().identity_files(path("foreign.chain"), path("foreign.key"));
    to("OPTIONAL").await.tls(tls.clone()).connect().await.unwrap().ping().await.unwrap();
    assert_refused(to("MUTUAL").await.tls(tls), ErrorKind::Tls, "only if the peer lists an issuer")
        .await;
}

#[tokio::test]
async fn every_usual_label_and_encoding_is_read() {
    run("openssl x509 -in ca.crt -trustout -addtrust serverAuth -setalias mine -out ca.trusted");
    run("openssl x509 -in ca.crt -trustout -addreject serverAuth -out ca.rejected");
    run("openssl crl2pkcs7 -nocrl -certfile stranger.crt -certfile ca.crt -out ca.p7b");
    run("openssl pkcs7 -in ca.p7b -outform DER -out ca.p7c");
    run("openssl pkcs8 -topk8 -in client.key -outform DER -out client.pk8 -passout pass:secret");
    let utf16 = format!("\u{feff}{}", text("ca.crt"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    fs::write(path("ca.utf16"), utf16).unwrap();
    fs::write(path("ca.old"), text("ca.crt").replace("CERTIFICATE", "X.509 CERTIFICATE")).unwrap();
    for file in ["ca.trusted", "ca.p7b", "ca.p7c", "ca.utf16", "ca.old"] {
        let tls =
            Tls::new().ca_file(path(file)).identity_files(path("client.chain"), path("client.pk8"));
        assert_admitted(file, tls.key_password("secret")).await;
    }
    fs::write(path("ca.rejected"), text("ca.rejected") + &text("ca.crt")).unwrap();
    assert_unusable(Tls::new().ca_file(path("ca.rejected")), "holds no certificate to trust");
}

#[tokio::test]
async fn pem_is_read_from_bundles_folders_and_mangled_text() {
    fs::write(path("bundle.crt"), text("stranger.crt") + "A comment\n" + &text("ca.crt")).unwrap();
    fs::create_dir(path("folder")).unwrap();
    for file in ["stranger.crt", "ca.crt", "ca.csr"] {
        fs::copy(path(file), path(&format!("folder/{file}"))).unwrap();
    }
    run("openssl x509 -in ca.crt -outform DER -out ca.der");
    for trusted in ["bundle.crt", "folder", "ca.der"] {
        let tls = Tls::new().ca_file(path(trusted));
        assert_admitted(trusted, tls.identity_files(path("client.pem"), path("client.pem"))).await;
    }

    for line_end in ["\r\n", " ", "\\n"] {
        let [ca, chain, key] =
            ["bundle.crt", "client.chain", "client.key"].map(|f| text(f).replace('\n', line_end));
        let properties = [("ssl.ca.pem", ca), ("ssl.certificate.pem", chain), ("ssl.key.pem", key)];
        let builder = to("MUTUAL").await.set("security.protocol", "ssl").set_all(properties);
        builder.connect().await.unwrap();
    }
    let store = to("MUTUAL").await.tls(trust()).set("ssl.keystore.type", "PEM");
    store.set("ssl.keystore.location", path("client.pem")).connect().await.unwrap();
}

#[tokio::test]
async fn files_that_do_not_fit_are_named_when_the_client_is_built() {
    let identity = |chain, key| trust().identity_files(path(chain), path(key));
    assert_unusable(identity("client.chain", "broker.key"), "is not that of the first certificate");
    assert_unusable(identity("client.chain", "client.crt"), "holds 0 private keys");
    assert_unusable(identity("client.key", "client.key"), "holds no client certificate");
    assert_unusable(Tls::new().ca_file(path("ca.key")), "ca.key holds no certificate");
    assert_unusable(Tls::new().ca_file(path("ca.ext")), "neither PEM nor PKCS#12");
}

#[tokio::test]
async fn a_store_that_is_cut_or_damaged_anywhere_causes_no_panic() {
    export("whole.p12", "-nomac -noiter -certpbe AES-128-CBC -passout pass:secret");
    let whole = fs::read(path("whole.p12")).unwrap();
    let builds = |bytes: &[u8]| {
        fs::write(path("damaged.p12"), bytes).unwrap();
        let tls = trust().identity_pkcs12(path("damaged.p12"), "secret");
        Client::builder().brokers("kafka.test").tls(tls).build().is_ok()
    };
    assert!(builds(&whole));
    for at in 0..whole.len() {
        assert!(!builds(&whole[..at]));
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        builds(&damaged);
    }
}

#[tokio::test]
async fn renewed_files_are_used_from_the_next_connection() {
    let install = |name: &str, part: &str| {
        fs::copy(path(&format!("{name}.{part}")), path(&format!("live.{part}"))).unwrap();
    };
    install("expired", "chain");
    install("expired", "key");
    let tls = trust().identity_files(path("live.chain"), path("live.key"));
    let builder = || async { to("MUTUAL").await.tls(tls.clone()) };
    assert_refused(builder().await, ErrorKind::Tls, "client certificate").await;
    let client = builder().await.build().unwrap();

    // Halfway, the old pair is still shown.
    install("rsa", "chain");
    let error = in_time("a ping", client.ping()).await.unwrap_err();
    assert!(error.to_string().contains("wants a client certificate"), "{error}");
    install("rsa", "key");
    in_time("a ping", client.ping()).await.unwrap();
}
