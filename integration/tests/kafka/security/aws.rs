//! Each source of AWS credentials, against stand-ins, on a listener that checks IAM tokens.
//!
//! The command runs with an empty environment. In it the metadata service is switched off, and is
//! a stand-in even so, and all of HTTPS goes to a stand-in as its proxy.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use chrono::DateTime;
use futures_util::future::join_all;
use integration::child::{self, Child};
use integration::{PATIENCE, milena_command, output_of};
use milena::Client;
use milena_rdkafka::ClientConfig;
use milena_rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Command;

use super::feed::{failure_of, feed_until};
use super::rig::{SESSION, broker, path};
use super::stand_in::{Request, StandIn};

const ROLE: &str = "arn:aws:iam::123456789012:role/orders";

/// A key's id, its secret and its expiry, as `IamValidator.java` takes them.
pub(super) fn key(seconds_left: u64) -> [String; 3] {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds_left;
    let time = DateTime::from_timestamp(expiry as i64, 0).unwrap();
    [format!("orders_{expiry}"), format!("secret-of-orders_{expiry}"), format!("{time:?}")]
}

/// It states an earlier expiry than a key has, so that a stall of the machine is no late renewal.
/// The first key has expired by the fifth request.
fn as_aws(request: &Request) -> (u16, String) {
    let ([id, secret, _], [.., expiry]) = (key(12), key(5));
    let body = match (request.form.get("Action"), &*request.target) {
        (Some(action), _) => format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
             <SecretAccessKey>{secret}</SecretAccessKey><SessionToken>a/b+c=</SessionToken>\
             <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
        ),
        (_, "/latest/api/token") => "a-token".to_owned(),
        (_, "/latest/meta-data/placement/region") => "eu-west-1".to_owned(),
        (_, "/latest/meta-data/iam/security-credentials/") => "orders".to_owned(),
        _ => json!({
            "Code": "Success", "Version": 1, "AccessKeyId": id, "SecretAccessKey": secret,
            "Token": "a/b+c=", "SessionToken": "a/b+c=", "Expiration": expiry,
        })
        .to_string(),
    };
    (200, body)
}

struct Machine {
    aws: StandIn,
    home: TempDir,
    variables: String,
}

impl Machine {
    /// In each text, `ADDRESS` stands for the stand-in's, and `HOME` for the home folder.
    async fn new(options: &str, variables: &str, aws_config: &str) -> Self {
        let (aws, home) = (StandIn::start(as_aws).await, tempfile::tempdir().unwrap());
        let filled = |text: &str| {
            text.replace("ADDRESS", &aws.address).replace("HOME", home.path().to_str().unwrap())
        };
        let file = format!(
            "bootstrap.servers={}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM\n\
             sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};\n\
             sasl.client.callback.handler.class=software.amazon.msk.auth.iam.\
             IAMClientCallbackHandler\n",
            broker().await.bootstrap_for("IAM")
        );
        fs::create_dir(home.path().join(".aws")).unwrap();
        for (name, text) in
            [("msk.properties", &*file), (".aws/config", aws_config), ("token", "from-kubernetes")]
        {
            fs::write(home.path().join(name), filled(text)).unwrap();
        }
        Self { variables: filled(variables), aws, home }
    }

    fn command(&self, args: &[&str]) -> Command {
        let (mut command, stand_in) = (milena_command(), format!("http://{}", self.aws.address));
        command.args(args).arg("-F").arg(self.home.path().join("msk.properties")).env_clear();
        command
            .env("HOME", self.home.path())
            .env("PATH", "/usr/bin:/bin")
            .env("SSL_CERT_FILE", path("ca.crt"));
        command
            .envs([("HTTPS_PROXY", &stand_in), ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &stand_in)]);
        command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "eu-west-1")]);
        for (name, value) in
            self.variables.split_whitespace().filter_map(|pair| pair.split_once('='))
        {
            match value {
                "" => command.env_remove(name),
                _ => command.env(name, value),
            };
        }
        command
    }

    /// Goes on until the first key has expired, and gives the first request for one.
    async fn through_expiry(&self) -> Request {
        let is_for_a_key =
            |it: &Request| !it.target.starts_with("/latest") || it.target.ends_with("/orders");
        let asked = || Vec::from_iter(self.aws.requests().into_iter().filter(is_for_a_key));
        feed_until(|args| self.command(args), || asked().len() > 4).await;
        asked().remove(0)
    }
}

fn lasting_keys() -> (String, String) {
    let [id, secret, _] = key(3600);
    let variables = format!("AWS_ACCESS_KEY_ID={id} AWS_SECRET_ACCESS_KEY={secret}");
    (variables, format!("aws_access_key_id = {id}\naws_secret_access_key = {secret}\n"))
}

#[tokio::test]
async fn each_source_of_keys_that_expire_serves_through_their_renewal() {
    let (in_variables, in_profile) = lasting_keys();
    let container = "AWS_CONTAINER_CREDENTIALS_FULL_URI=http://ADDRESS/task";
    let fetch = "credential_process = bash -c 'exec 3<>/dev/tcp/$(tr : / <<< ADDRESS); \
                 printf \"GET /process HTTP/1.1\\r\\n\\r\\n\" >&3; tail -1 <&3'";
    let machines = [
        ("", "AWS_EC2_METADATA_DISABLED=false AWS_REGION=", ""),
        ("", &format!("{container} AWS_CONTAINER_AUTHORIZATION_TOKEN=from-ecs"), ""),
        ("", &format!("{container} AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=HOME/token"), ""),
        ("", &format!("AWS_ROLE_ARN={ROLE} AWS_WEB_IDENTITY_TOKEN_FILE=HOME/token"), ""),
        (
            &format!(
                "awsRoleArn='{ROLE}' awsRoleExternalId=x1 awsStsRegion=us-east-2 awsDebugCreds=true"
            ),
            &in_variables,
            "",
        ),
        (
            "awsProfileName=orders",
            "",
            &format!(
                "[profile base]\n{in_profile}[profile orders]\nrole_arn = {ROLE}\nsource_profile = base"
            ),
        ),
        ("", "", &format!("[default]\n{fetch}")),
    ];
    let requests = join_all(machines.map(async |(options, variables, config)| {
        Machine::new(options, variables, config).await.through_expiry().await
    }));
    let [ec2, ecs, pod, web, role, profile, process] = requests.await.try_into().unwrap();

    assert_eq!(ec2.headers["x-aws-ec2-metadata-token"], "a-token");
    assert_eq!(
        [&ecs, &pod].map(|it| &it.headers["authorization"]),
        ["from-ecs", "from-kubernetes"]
    );
    assert_eq!(web.form["WebIdentityToken"], "from-kubernetes");
    assert_eq!(
        [&web, &role].map(|it| &it.headers["host"]),
        ["sts.eu-west-1.amazonaws.com", "sts.us-east-2.amazonaws.com"]
    );
    assert_eq!(
        ["RoleArn", "RoleSessionName", "ExternalId"].map(|it| &role.form[it]),
        [ROLE, "aws-msk-iam-auth", "x1"]
    );
    assert_eq!((&*profile.form["RoleArn"], &*process.target), (ROLE, "/process"));
}

#[tokio::test]
async fn keys_that_last_serve_through_the_renewal_of_sessions() {
    let (in_variables, in_profile) = lasting_keys();
    let wrong = "AWS_ACCESS_KEY_ID=a_1 AWS_SECRET_ACCESS_KEY=b AWS_REGION=";
    let machines = [
        ("", &*in_variables, ""),
        ("", "", &*format!("[default]\n{in_profile}")),
        (
            "awsProfileName=orders",
            wrong,
            &format!("[profile orders]\nregion = eu-west-1\n{in_profile}"),
        ),
    ];
    join_all(machines.map(async |(options, variables, config)| {
        let (machine, start) = (Machine::new(options, variables, config).await, Instant::now());
        feed_until(|args| machine.command(args), || start.elapsed() > 2 * SESSION).await;
        assert!(machine.aws.requests().is_empty());
    }))
    .await;
}

#[tokio::test]
async fn no_secret_reaches_even_the_most_detailed_log() {
    let variables = "AWS_CONTAINER_CREDENTIALS_FULL_URI=http://ADDRESS/task \
        AWS_CONTAINER_AUTHORIZATION_TOKEN=hunter2";
    let machine = Machine::new(&format!("awsRoleArn='{ROLE}'"), variables, "").await;
    let output = output_of(&mut machine.command(&["topics", "list", "-vvv"])).await;
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("connected"), "{log}");
    assert!(["hunter2", "secret-of", "a/b+c="].iter().all(|it| !log.contains(it)), "{log}");
}

#[tokio::test]
async fn what_is_missing_or_wrong_is_named() {
    let wrong = "AWS_ACCESS_KEY_ID=a_9999999999 AWS_SECRET_ACCESS_KEY=hunter2";
    for (options, variables, reason) in [
        ("", wrong, "the signature is wrong"),
        ("", "AWS_REGION=", "set AWS_REGION"),
        ("awsProfileName=absent", "", "`absent` was not defined"),
    ] {
        let machine = Machine::new(options, variables, "[default]\noutput = json").await;
        let errors = failure_of(&mut machine.command(&["topics", "list"])).await;
        assert!(errors.contains(reason) && !errors.contains("hunter2"));
    }
}

#[tokio::test]
async fn the_library_takes_the_region_from_the_brokers_name_and_the_drop_in_needs_no_signer() {
    let Some([listener, ca]) = child::args().map(|args| <[_; 2]>::try_from(args).unwrap()) else {
        let ([id, secret, _], listener) =
            (key(3600), broker().await.bootstrap_for("IAM").to_owned());
        for (client, region) in [("library", "us-east-1"), ("drop-in", "eu-west-1")] {
            let variables = [
                ("AWS_ACCESS_KEY_ID", &*id),
                ("AWS_SECRET_ACCESS_KEY", &secret),
                ("AWS_REGION", region),
                ("CLIENT", client),
            ];
            assert!(
                Child::spawn_with(&[&listener, &path("ca.crt")], &variables).wait().await.success()
            );
        }
        return;
    };
    let settings = [
        ("security.protocol", "SASL_SSL"),
        ("sasl.mechanism", "AWS_MSK_IAM"),
        ("ssl.ca.location", &ca),
    ];
    if std::env::var("CLIENT").unwrap() == "library" {
        let builder =
            Client::builder().brokers("b-1.kafka.eu-west-1.amazonaws.com:9098").set_all(settings);
        let builder = builder.connector(move |_, _| TcpStream::connect(listener.clone()));
        builder.connect_timeout(Duration::from_secs(60)).connect().await.unwrap();
    } else {
        let mut config =
            ClientConfig::from_iter(settings.map(|(key, value)| (key.into(), value.into())));
        let consumer: BaseConsumer = config.set("bootstrap.servers", listener).create().unwrap();
        consumer.fetch_metadata(None, PATIENCE).unwrap();
    }
}
