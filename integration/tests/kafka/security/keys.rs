//! The forms that certificates and keys come in.

use std::fs;

use integration::in_time;
use milena::security::Tls;
use milena::{Client, ErrorKind};

use super::rig::{assert_refused, path, run, text, to, trust};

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
async fn a_jks_store_gets_a_command_that_makes_it_usable() {
    let passwords = "-srcstorepass secret -deststorepass secret -noprompt";
    export("source.p12", "-passout pass:secret");
    run(&format!(
        "keytool -importkeystore -srckeystore source.p12 -destkeystore java.jks \
         -deststoretype JKS {passwords}"
    ));
    run("keytool -importcert -file ca.crt -keystore java.jks -storepass secret -noprompt");
    let with_store = async |file: &str| {
        let mut builder = to("MUTUAL").await.set("security.protocol", "SSL");
        for store in ["ssl.truststore", "ssl.keystore"] {
            builder = builder
                .set(format!("{store}.type"), "JKS")
                .set(format!("{store}.location"), path(file))
                .set(format!("{store}.password"), "secret");
        }
        builder.set("ssl.key.password", "secret")
    };

    let error = with_store("java.jks").await.build().unwrap_err().to_string();
    let command = &error[error.find("keytool").expect(&error)..];
    run(&format!("{} {passwords}", command.replace('"', "")));
    with_store("java.p12").await.connect().await.unwrap();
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
