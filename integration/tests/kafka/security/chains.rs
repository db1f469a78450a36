//! Generated chains, most of them bad, judged by milena and by `openssl verify`.

use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use integration::unique;
use kafka_launcher::Certificate;
use milena::ErrorKind;
use milena::security::Tls;
use milena::security::rustls::pki_types::CertificateDer;
use milena::security::rustls::pki_types::pem::PemObject;

use super::certificates::showing;
use super::rig::{certificates, issue, path, text};

const HOST: &str = "b1.kafka.test";
const CA: &str = "basicConstraints=critical,CA:TRUE";

/// In each list the first few are fit for any chain. Most of the rest are faults.
const OF_CAS: (usize, &[&str]) = (
    5,
    &[
        CA,
        "basicConstraints=CA:TRUE\nkeyUsage=keyCertSign\nextendedKeyUsage=serverAuth",
        "basicConstraints=CA:TRUE\ncertificatePolicies=critical,1.2.3",
        "basicConstraints=CA:TRUE\nnameConstraints=critical,permitted;DNS:kafka.test",
        "basicConstraints=CA:TRUE,pathlen:2\nnameConstraints=excluded;DNS:other.test",
        "",
        "basicConstraints=CA:FALSE",
        "subjectKeyIdentifier=hash",
        "keyUsage=keyCertSign",
        "basicConstraints=CA:TRUE,pathlen:0",
        "basicConstraints=CA:TRUE\nkeyUsage=digitalSignature",
        "basicConstraints=CA:TRUE\nextendedKeyUsage=clientAuth",
        "basicConstraints=CA:TRUE\n1.2.3.4=critical,ASN1:NULL",
        "basicConstraints=CA:TRUE\nnameConstraints=permitted;DNS:afka.test",
        "basicConstraints=CA:TRUE\nnameConstraints=excluded;DNS:.kafka.test",
        "basicConstraints=CA:TRUE\nnameConstraints=permitted;IP:10.0.0.0/255.0.0.0",
        "basicConstraints=CA:TRUE\nnameConstraints=permitted;dirName:only\n[only]\nO=Others",
        "basicConstraints=CA:TRUE\nnameConstraints=permitted;dirName:only\n[only]\nO=Acme",
        "basicConstraints=CA:TRUE\nnameConstraints=excluded;dirName:not\n[not]\nO=Acme",
    ],
);
const OF_LEAVES: (usize, &[&str]) = (
    7,
    &[
        "",
        "",
        "keyUsage=digitalSignature",
        "subjectAltName=DNS:b1.kafka.test",
        "subjectAltName=DNS:*.kafka.test,IP:127.0.0.1\nbasicConstraints=CA:TRUE",
        "subjectAltName=DNS:B1.KAFKA.TEST\ncertificatePolicies=critical,1.2.3",
        "extendedKeyUsage=serverAuth,clientAuth\nnsCertType=server",
        "subjectAltName=DNS:other.test",
        "subjectAltName=DNS:other.test\nbasicConstraints=CA:TRUE",
        "subjectAltName=DNS:*.test,DNS:kafka.test,DNS:*.b1.kafka.test\nbasicConstraints=CA:TRUE",
        "subjectAltName=DNS:b1.kafka.test\nkeyUsage=keyCertSign",
        "extendedKeyUsage=clientAuth",
        "extendedKeyUsage=anyExtendedKeyUsage",
        "nsCertType=client",
        "1.2.3.4=critical,ASN1:NULL",
        "basicConstraints=DER:01:02",
        "authorityKeyIdentifier=DER:30:03:80:01:01",
    ],
);
const SUBJECTS: (usize, &[&str]) = (
    3,
    &[
        "/CN=b1.kafka.test",
        "/O=Acme/CN=B1.Kafka.Test",
        "/CN=*.kafka.test",
        "/CN=other.test",
        "/CN=*.test",
        "/CN=b1.kafka.test.evil.test",
        "/O=b1.kafka.test",
    ],
);
const AGES: (usize, &[i32]) = (1, &[0, 3, -1]);

fn pick<T: Copy>(rng: &mut Rng, (sound, all): (usize, &[T])) -> T {
    all[if rng.u8(..5) == 0 { rng.usize(sound..all.len()) } else { rng.usize(..sound) }]
}

/// Gives the names of the leaf and the root, and what was issued.
fn generate(rng: &mut Rng) -> (String, String, String) {
    let (mut names, mut issued) = (Vec::<String>::new(), String::new());
    let (length, is_rsa) = (rng.usize(2..=4), rng.u8(..8) == 0);
    for place in 1..=length {
        let (name, is_leaf) = (unique("generated"), place == length);
        let mut issuer = names.last().cloned();
        if let Some(real) = issuer.as_mut().filter(|_| rng.u8(..15) == 0) {
            // Another key under the issuer's name, which the chain does not hold.
            let (forger, subject) = (unique("forger"), format!("/CN={real}"));
            let rsa_bits = (is_rsa && place == 2).then_some(2048);
            issue(
                &forger,
                Certificate { subject: Some(&subject), rsa_bits, ..Certificate::authority(None) },
            );
            fs::write(path(&format!("{forger}.chain")), text(&format!("{real}.chain"))).unwrap();
            *real = forger;
        }
        let salts = [
            "-sigopt rsa_padding_mode:pss",
            "-sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:0",
        ];
        let certificate = Certificate {
            issuer: issuer.as_deref(),
            extensions: pick(rng, if is_leaf { OF_LEAVES } else { OF_CAS }),
            subject: is_leaf.then(|| pick(rng, SUBJECTS)),
            age_in_days: if rng.bool() { pick(rng, AGES) } else { 0 },
            rsa_bits: (is_rsa && place == 1).then_some(2048),
            signing: if is_rsa && place == 2 { salts[rng.usize(..2)] } else { "" },
            ..Certificate::authority(None)
        };
        issue(&name, certificate);
        issued += &format!("{certificate:?}\n");
        names.push(name);
    }
    (names[length - 1].clone(), names[0].clone(), issued)
}

/// `MILENA_TEST_CHAINS` asks for more.
#[tokio::test]
async fn a_chain_is_accepted_exactly_when_openssl_accepts_it() {
    let count = env::var("MILENA_TEST_CHAINS").map_or(80, |count| count.parse().unwrap());
    let (mut accepted, mut differences) = (0, Vec::new());
    for seed in 0..count {
        let (leaf, root, issued) = generate(&mut Rng::with_seed(seed));
        let theirs = certificates().run(&format!(
            "openssl verify -no-CApath -no-CAstore -CAfile {root}.crt -untrusted {leaf}.chain \
             -purpose sslserver -auth_level 2 -verify_hostname {HOST} {leaf}.crt"
        ));
        let tls = Tls::new().ca_file(path(&format!("{root}.crt")));
        let ours = showing(&leaf, HOST).await.tls(tls).connect().await.map(drop);
        accepted += u64::from(ours.is_ok());
        let is_refusal = |error: &milena::Error| error.kind() == ErrorKind::Tls;
        // OpenSSL lets a common name with a star escape a CA's name constraints.
        let is_stricter = issued.contains("/CN=*")
            && ours.as_ref().is_err_and(|error| error.to_string().contains("may not sign for"));
        if (ours.is_ok() != theirs.is_ok() && !is_stricter)
            || !ours.as_ref().err().is_none_or(is_refusal)
        {
            differences.push(format!(
                "seed {seed}:\n{issued}milena: {ours:?}\nopenssl: {:?}",
                theirs.map_err(|it| it.to_string())
            ));
        }
    }
    println!("{accepted} of {count} chains were accepted");
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!((count / 5..count / 2).contains(&accepted));
}

#[tokio::test]
async fn an_old_certificate_that_is_changed_anywhere_is_refused() {
    issue("changeless", Certificate { rsa_bits: Some(2048), ..Certificate::authority(None) });
    let old = Certificate {
        subject: Some("/CN=b1.kafka.test"),
        extensions: "",
        signing: "-sigopt rsa_padding_mode:pss",
        ..Certificate::leaf("changeless")
    };
    issue("changed", old);
    let whole = CertificateDer::from_pem_file(path("changed.crt")).unwrap().to_vec();
    let connect = async |der: &[u8]| {
        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(der)
        );
        fs::write(path("changed.chain"), pem).unwrap();
        showing("changed", HOST)
            .await
            .tls(Tls::new().ca_file(path("changeless.crt")))
            .connect()
            .await
    };
    connect(&whole).await.unwrap();
    for at in (0..whole.len()).step_by(2) {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at / 2 % 8);
        assert_eq!(connect(&changed).await.unwrap_err().kind(), ErrorKind::Tls, "{at}");
    }
}
