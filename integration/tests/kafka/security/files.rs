//! The files that other clients and cloud services hand out.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use integration::{java, milena_command, output_of};
use milena::{Client, Config};
use serde_json::{Value, json};

use super::aws;
use super::rig::{
    EVENT_HUBS_SECRET, PASSWORD, UNSIGNED_TOKENS_FOR_STRIMZI, USER, broker,
    java_connects_with_file, jwt, path, run,
};
use super::stand_in::StandIn;

const SERVICES: &str = include_str!("../../../../docs/services.md");

/// Each line is taken alone, and all together make a client that works.
async fn assert_all_work(defaults: BTreeMap<String, String>) {
    let refused = defaults.iter().filter_map(|(key, value)| Config::new().set(key, value).err());
    assert_eq!(Vec::from_iter(refused.map(|error| error.to_string())), [""; 0]);

    let (kafka, file) = (broker().await, tempfile::NamedTempFile::new().unwrap());
    fs::write(
        &file,
        String::from_iter(defaults.iter().map(|(key, value)| format!("{key}={value}\n"))),
    )
    .unwrap();
    let client =
        Client::builder().load_file(&file).brokers(kafka.bootstrap()).connect().await.unwrap();
    let topic = kafka.topic("defaults", 1).await;
    client
        .producer()
        .build()
        .unwrap()
        .send(milena::producer::Record::to(&topic).value("v"))
        .await
        .unwrap();
    client.consumer().group("defaults").topics([&topic]).build().unwrap().close().await.unwrap();
}

#[tokio::test]
async fn every_property_of_the_java_client_is_taken_at_its_default() {
    let defaults: BTreeMap<String, String> =
        serde_json::from_value(java::call("Settings.defaults", json!({})).await).unwrap();
    assert!(defaults.len() > 130, "{defaults:?}");
    assert_all_work(defaults).await;
}

#[tokio::test]
async fn every_property_of_librdkafka_is_taken_at_its_default() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let metadata = kafka_launcher::run(cargo.args([
        "metadata",
        "--format-version=1",
        "--offline",
        "--filter-platform=host-tuple",
    ]))
    .unwrap();
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let is_real =
        |package: &&Value| package["name"] == "rdkafka-sys" && !package["source"].is_null();
    let manifest =
        metadata["packages"].as_array().unwrap().iter().find(is_real).unwrap()["manifest_path"]
            .as_str();
    let list = fs::read_to_string(
        PathBuf::from(manifest.unwrap()).with_file_name("librdkafka/CONFIGURATION.md"),
    )
    .unwrap();

    let rows = list.lines().map(|row| Vec::from_iter(row.split(" | ").map(str::trim)));
    let rows = rows.filter(|cells| cells.len() > 4 && cells[0] != "Property");
    let defaults =
        BTreeMap::from_iter(rows.map(|cells| (cells[0].to_owned(), cells[3].to_owned())));
    assert!(defaults.len() > 170, "{defaults:?}");
    // An alias has no default of its own in that list, and an empty number is refused.
    let real = rdkafka::ClientConfig::new().create_native_config().unwrap();
    let value = |key: &str, listed: String| {
        real.get(key).ok().filter(|it| !it.starts_with("0x")).unwrap_or(listed)
    };
    assert_all_work(
        defaults.into_iter().map(|(key, listed)| (key.clone(), value(&key, listed))).collect(),
    )
    .await;
}

#[tokio::test]
async fn the_file_for_each_service_works_as_it_is_printed() {
    run("keytool -importcert -file ca.crt -keystore services.jks -storetype JKS -storepass \
         throwaway -noprompt");
    let login = StandIn::start(|_| {
        (200, json!({ "access_token": jwt(3600), "expires_in": 3600 }).to_string())
    })
    .await;
    let (kafka, [key_id, key_secret, _]) = (broker().await, aws::key(3600));
    let filled = [
        ("<user>", USER),
        ("<password>", PASSWORD),
        ("<API key>", USER),
        ("<API secret>", PASSWORD),
        ("<service account's address>", USER),
        ("<key file in base64>", PASSWORD),
        ("<connection string>", EVENT_HUBS_SECRET),
        ("<store password>", "throwaway"),
        ("https://login.example.com/token", &login.url()),
        ("client.truststore.jks", &path("services.jks")),
        ("client.keystore.p12", &path("client.store")),
        ("user.p12", &path("client.store")),
        ("ca.p12", &path("ca.store")),
    ];

    let mut services = Vec::new();
    for section in SERVICES.split("\n## ").skip(1) {
        for block in
            section.split("```properties\n").skip(1).filter_map(|it| it.split("```").next())
        {
            let listener = match block {
                _ if block.contains("AWS_MSK_IAM") => "IAM",
                _ if block.contains("SASL_SSL") => "SECURE",
                _ => "MUTUAL",
            };
            let text =
                filled.iter().fold(block.to_owned(), |text, (from, to)| text.replace(from, to));
            let (_, rest) =
                text.strip_prefix("bootstrap.servers=").unwrap().split_once('\n').unwrap();
            let text = format!("bootstrap.servers={}\n{rest}", kafka.bootstrap_for(listener));
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &text).unwrap();
            let mut command = milena_command();
            command
                .args(["topics", "list", "-F"])
                .arg(file.path())
                .env("SSL_CERT_FILE", path("ca.crt"));
            command.envs([
                ("AWS_ACCESS_KEY_ID", &*key_id),
                ("AWS_SECRET_ACCESS_KEY", &key_secret),
                ("AWS_REGION", "eu-west-1"),
            ]);
            let output = output_of(&mut command).await;
            assert!(output.status.success() && output.stderr.is_empty(), "{text}{output:?}");

            // Amazon's jar speaks a mechanism that only MSK's brokers have.
            if !text.contains("amazon") {
                // In the place of the system's store, for the broker and for the token endpoint.
                let trust = format!("ssl.truststore.location='{}'", path("services.jks"));
                let text = text.replace("clientId=", &format!("{trust} clientId="));
                let text = text.replace(
                    "oauth.client.id=",
                    &format!(
                        "oauth.{trust} oauth.ssl.truststore.password=throwaway oauth.client.id="
                    ),
                );
                let text = format!("{}\n{text}", trust.replace('\'', ""));
                java_connects_with_file(&text, UNSIGNED_TOKENS_FOR_STRIMZI).await.expect(&text);
            }
            services.push(section.lines().next().unwrap());
        }
    }
    services.dedup();
    assert_eq!(services.len(), 7, "{services:?}");
}
