//! Running a static binary against real Kafka.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_launcher::{Certificate, Certificates, Cluster, Realm, Spec, run, wait_for};
use tempfile::TempDir;

use super::{Target, debian};
use crate::workspace;

const PATIENCE: Duration = Duration::from_secs(180);
pub(super) const TOPIC: &str = "trial";
pub(super) const USER: &str = "trial";
pub(super) const PASSWORD: &str = "made-up";

pub(super) struct Trial {
    kafka: Cluster,
    certificates: Certificates,
    realm: Realm,
    dir: TempDir,
}

/// A command that is running, with its output in files. It is killed when this is dropped.
pub(super) struct Running {
    child: Child,
    output: TempDir,
}

impl Trial {
    pub(super) fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let certificates = Certificates::new(&dir.path().join("certificates"))?;
        let rsa = |bits| Certificate { rsa_bits: Some(bits), ..Certificate::leaf("ca") };
        certificates.issue("broker", rsa(2048))?;
        certificates.issue("weak", rsa(1024))?;
        certificates.issue("client", Certificate::leaf("ca"))?;
        certificates.run("openssl ec -in client.key -out client.sec1")?;
        let realm = Realm::new(&dir.path().join("realm"), "TRIAL.TEST")?;
        let kafka = Spec::new()
            .tls_listener("SECURE", "SASL_SSL", &certificates, "broker")
            .tls_listener("MUTUAL", "SSL", &certificates, "broker")
            .tls_listener("WEAK", "SSL", &certificates, "weak")
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property("listener.name.mutual.ssl.enabled.protocols", "TLSv1.2")
            .tls_listener("KERBEROS", "SASL_SSL", &certificates, "broker")
            .property("listener.name.kerberos.connections.max.reauth.ms", "4000")
            .sasl_user(USER, PASSWORD)
            .kerberos_on("KERBEROS", &realm)
            .start(&workspace::kafka_home())?;
        Ok(Self { kafka, certificates, realm, dir })
    }

    pub(super) fn secure_address(&self) -> String {
        self.address("SECURE")
    }

    fn address(&self, listener: &str) -> String {
        self.kafka.listeners()[listener].clone()
    }

    pub(super) fn ca_file(&self) -> String {
        self.certificates.path("ca.crt")
    }

    pub(super) fn lines() -> String {
        (0..2000).map(|number| format!("{number:0>300}\n")).collect()
    }

    /// Produces with zstd, consumes in a group, and is stopped by SIGTERM with its work committed.
    pub(super) fn round_trip(&self, target: Target, binary: &Path) -> Result<()> {
        let root = self.make_root(binary)?;
        let milena = |words: &str| -> Result<Command> {
            let mut command = match target {
                Target::X86_64 => as_process_1(&root)?,
                _ => debian::qemu(target)?,
            };
            command.current_dir(&root).arg("./milena").args(words.split_whitespace());
            command.args(["-X", "ssl.ca.location=ca.pem", "--timeout=120"]);
            Ok(command)
        };
        let secure = format!(
            "{TOPIC} -b {} -X security.protocol=SASL_SSL -X sasl.mechanism=SCRAM-SHA-512 \
             -X sasl.username={USER} -X sasl.password={PASSWORD}",
            self.secure_address()
        );

        let input = self.dir.path().join("lines");
        fs::write(&input, Self::lines())?;
        let mut produce = milena(&format!("produce {secure} -z zstd"))?;
        Running::start(&mut produce, File::open(input)?.into())?.succeed()?;
        self.check_log_is_zstd()?;

        let mut consumer = Running::new(milena(&format!("consume {secure} -g trial"))?)?;
        consumer.wait_for_output(&Self::lines())?;
        consumer.terminate(target == Target::X86_64)?;
        consumer.succeed()?;
        let again = Running::new(milena(&format!("consume {secure} -g trial -e"))?)?.succeed()?;
        ensure!(again.is_empty(), "SIGTERM left {} lines uncommitted", again.lines().count());

        self.try_kerberos(&root, &milena)?;
        if target != Target::X86_64 {
            self.try_other_keys(&milena)?;
        }
        println!(
            "{}: produced and consumed over SASL_SSL, with SCRAM and Kerberos",
            target.triple()
        );
        Ok(())
    }

    /// Produces until its first ticket has expired, and reads it all back.
    fn try_kerberos(&self, root: &Path, milena: &dyn Fn(&str) -> Result<Command>) -> Result<()> {
        let kdc = self.realm.serve(0)?;
        self.realm.add(USER, "-maxlife 10s +requires_preauth", "trial.keytab")?;
        fs::copy(self.realm.path("trial.keytab"), root.join("trial.keytab"))?;
        fs::write(root.join("krb5.conf"), self.realm.client_conf(&kdc.address()))?;
        let with_kerberos = |words: &str| -> Result<Command> {
            let mut command = milena(&format!(
                "{words} -b {} -X security.protocol=SASL_SSL -X sasl.kerberos.keytab=trial.keytab",
                self.address("KERBEROS")
            ))?;
            command.env("KRB5_CONFIG", "krb5.conf");
            Ok(command)
        };

        let mut producer = Running::start(&mut with_kerberos("produce tickets")?, Stdio::piped())?;
        let (mut input, mut lines) =
            (producer.child.stdin.take().context("no input")?, String::new());
        wait_for(PATIENCE, || {
            let logins = self.realm.issued("AS_REQ", USER, "krbtgt/TRIAL.TEST");
            let line = format!("{}\n", lines.len());
            input.write_all(line.as_bytes()).with_context(|| producer.errors())?;
            lines += &line;
            Ok((logins > 2).then_some(()))
        })?
        .with_context(|| format!("it did not log in again: {}", producer.errors()))?;
        drop(input);
        producer.succeed()?;
        let read = Running::new(with_kerberos("consume tickets -e")?)?.succeed()?;
        ensure!(read == lines, "what was read over Kerberos differs");
        Ok(())
    }

    /// The target's crypto provider must show a key in the older EC format over TLS 1.2, and refuse
    /// a broker whose RSA key is short.
    fn try_other_keys(&self, milena: &dyn Fn(&str) -> Result<Command>) -> Result<()> {
        let read_from = |listener| {
            let address = self.address(listener);
            let mut command = milena(&format!("consume {TOPIC} -e -b {address}"))?;
            let [chain, key] = ["client.crt", "client.sec1"].map(|f| self.certificates.path(f));
            command.args(["-X", "security.protocol=SSL", "-X", &format!("ssl.key.location={key}")]);
            command.args(["-X", &format!("ssl.certificate.location={chain}")]);
            Running::new(command)
        };
        read_from("MUTUAL")?.succeed()?;
        read_from("WEAK")?.fail_with("too weak")
    }

    /// All that the binary gets: itself, the CA and a hosts file.
    fn make_root(&self, binary: &Path) -> Result<PathBuf> {
        let root = self.dir.path().join("root");
        fs::create_dir_all(root.join("etc"))?;
        fs::copy(binary, root.join("milena"))?;
        fs::copy(self.ca_file(), root.join("ca.pem"))?;
        fs::write(root.join("etc/hosts"), "127.0.0.1 localhost\n")?;
        Ok(root)
    }

    fn check_log_is_zstd(&self) -> Result<()> {
        let pattern = format!("*/{TOPIC}-0/*.log");
        let found = run(Command::new("find").arg(self.kafka.dir()).args(["-path", &pattern]))?;
        let log = fs::read(found.trim()).context("cannot read the topic's log")?;
        // The low bits of the first batch's attributes.
        ensure!(log.get(22).is_some_and(|bits| bits & 7 == 4), "the log is not compressed by zstd");
        Ok(())
    }
}

/// In a chroot and a process namespace of its own, as in a container.
fn as_process_1(root: &Path) -> Result<Command> {
    let mut unshare = Command::new("unshare");
    if run(Command::new("id").arg("-u"))?.trim() != "0" {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--pid", "--kill-child", "--wd=/", "--root"]).arg(root);
    Ok(unshare)
}

impl Running {
    pub(super) fn new(mut command: Command) -> Result<Self> {
        Self::start(&mut command, Stdio::null())
    }

    fn start(command: &mut Command, input: Stdio) -> Result<Self> {
        let output = tempfile::tempdir()?;
        let file = |name| File::create(output.path().join(name));
        let child = command.stdin(input).stdout(file("out")?).stderr(file("err")?).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot run {command:?}"))?, output })
    }

    fn errors(&self) -> String {
        self.read("err")
    }

    pub(super) fn wait_for_output(&mut self, expected: &str) -> Result<()> {
        self.wait("its output", |running| {
            let ended = running.child.try_wait()?.is_some();
            let output = running.read("out");
            let is_whole = output == expected;
            ensure!(expected.starts_with(&output) && (is_whole || !ended), "the output differs");
            Ok(is_whole.then_some(()))
        })
    }

    pub(super) fn fail_with(mut self, reason: &str) -> Result<()> {
        let (status, errors) = (self.wait_for_exit()?, self.errors());
        ensure!(status.code() == Some(1) && errors.contains(reason), "{status}: {errors}");
        Ok(())
    }

    /// Gives its output.
    fn succeed(mut self) -> Result<String> {
        let status = self.wait_for_exit()?;
        ensure!(status.success(), "the command failed ({status}): {}", self.errors());
        Ok(self.read("out"))
    }

    fn terminate(&self, is_under_unshare: bool) -> Result<()> {
        let mut pid = self.child.id().to_string();
        if is_under_unshare {
            pid = run(Command::new("pgrep").args(["-P", &pid]))?.trim().to_owned();
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let is_first = status.lines().any(|l| l.starts_with("NSpid:") && l.ends_with("\t1"));
            ensure!(is_first, "the command is not process 1");
        }
        run(Command::new("kill").args(["-TERM", &pid])).map(drop)
    }

    fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        self.wait("its end", |running| Ok(running.child.try_wait()?))
    }

    fn wait<T>(&mut self, what: &str, check: impl Fn(&mut Self) -> Result<Option<T>>) -> Result<T> {
        wait_for(PATIENCE, || check(self).with_context(|| self.errors()))?
            .with_context(|| format!("waited too long for {what}: {}", self.errors()))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.output.path().join(name)).unwrap_or_default()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _already_ended = self.child.kill().and_then(|()| self.child.wait());
    }
}
