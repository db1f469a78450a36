//! A throwaway Kerberos realm, on MIT's KDC.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::clock::command_ahead;
use crate::port::Port;
use crate::process::{self, Lifetime};
use crate::{Spec, run, wait_for};

const KEY_TYPES: &str =
    "aes256-sha1:normal aes128-sha1:normal aes256-sha2:normal aes128-sha2:normal";

/// A realm's database, in a folder that also takes its keytabs and credential caches.
#[derive(Debug)]
pub struct Realm {
    name: String,
    dir: PathBuf,
}

/// A KDC on loopback, for TCP and UDP. It ends when this is dropped.
#[derive(Debug)]
pub struct Kdc {
    process: Child,
    port: Port,
}

impl Realm {
    /// Makes the folder, and the principal `kafka/localhost` with its keys in `broker.keytab`.
    pub fn new(dir: &Path, name: &str) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let realm = Self { name: name.to_owned(), dir: fs::canonicalize(dir)? };
        fs::write(realm.path("kdc.conf"), realm.profile(0))?;
        run(realm.tool("kdb5_util").args(["-r", name, "-P", "throwaway", "create", "-s"]))?;
        fs::write(realm.path("broker.conf"), realm.client_conf("127.0.0.1:1"))?;
        realm.add("kafka/localhost", "", "broker.keytab")?;
        Ok(realm)
    }

    /// The path of a file in the folder.
    pub fn path(&self, file: &str) -> String {
        self.dir.join(file).display().to_string()
    }

    /// Adds a principal with those options of `kadmin`, and writes its keys to a keytab.
    pub fn add(&self, principal: &str, options: &str, keytab: &str) -> Result<()> {
        self.admin(&format!("addprinc -randkey {options} {principal}"))?;
        self.admin(&format!("ktadd -norandkey -k {} {principal}", self.path(keytab)))
    }

    /// Runs a command of `kadmin`, given as words.
    pub fn admin(&self, line: &str) -> Result<()> {
        run(self.tool("kadmin.local").args(["-r", &self.name]).args(line.split_whitespace()))
            .map(drop)
    }

    /// Starts a KDC, whose clock is that many seconds ahead.
    pub fn serve(&self, seconds_ahead: i32) -> Result<Kdc> {
        let port = Port::reserve()?;
        let profile = self.path(&format!("kdc-{}.conf", port.number));
        fs::write(&profile, self.profile(port.number))?;
        let mut server = command_ahead(seconds_ahead, "env");
        server.args([format!("KRB5_KDC_PROFILE={profile}"), format!("PATH={}", path_with_sbin())]);
        server.args(["krb5kdc", "-n", "-r", &self.name]);
        let log = self.dir.join("kdc.log");
        let kdc = Kdc { process: process::spawn(&server, &log, Lifetime::Owned)?, port };
        wait_for(Duration::from_secs(60), || Ok(TcpStream::connect(kdc.address()).ok()))?
            .with_context(|| format!("the KDC did not start: see {}", log.display()))?;
        Ok(kdc)
    }

    /// The text of a `krb5.conf` for clients of this realm. More lines of `[libdefaults]` may follow.
    pub fn client_conf(&self, kdc_address: &str) -> String {
        let name = &self.name;
        format!(
            "[realms]\n{name} = {{\nkdc = {kdc_address}\n}}\n\
             [libdefaults]\ndefault_realm = {name}\ndns_lookup_kdc = false\n"
        )
    }

    /// How many tickets its KDCs have issued in answer to `request`, `AS_REQ` or `TGS_REQ`, to
    /// `client` for `server`. Neither is given with its realm.
    pub fn issued(&self, request: &str, client: &str, server: &str) -> usize {
        let log = fs::read_to_string(self.path("kdc.log")).unwrap_or_default();
        let wanted = [request, "ISSUE", &format!(" {client}@"), &format!(" for {server}@")];
        log.lines().filter(|line| wanted.iter().all(|part| line.contains(part))).count()
    }

    fn profile(&self, port: u16) -> String {
        let (name, dir) = (&self.name, self.dir.display());
        format!(
            "[kdcdefaults]\nkdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             [realms]\n{name} = {{\ndatabase_name = {dir}/database\nkey_stash_file = {dir}/stash\n\
             max_renewable_life = 1d\nsupported_enctypes = {KEY_TYPES}\n}}\n\
             [logging]\nkdc = FILE:{dir}/kdc.log\n"
        )
    }

    fn tool(&self, name: &str) -> Command {
        let mut tool = Command::new(name);
        tool.env("PATH", path_with_sbin()).env("KRB5_KDC_PROFILE", self.path("kdc.conf"));
        tool.env("KRB5_CONFIG", self.path("kdc.conf"));
        tool
    }
}

/// Debian keeps the KDC's programs where only root's path leads.
fn path_with_sbin() -> String {
    format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default())
}

impl Kdc {
    /// As `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number)
    }
}

impl Drop for Kdc {
    fn drop(&mut self) {
        // Waiting closes its input, at which its watchdog ends it.
        let _already_ended = self.process.wait();
    }
}

impl Spec {
    /// Makes GSSAPI the one mechanism of a SASL listener on `localhost`. A broker needs no KDC.
    pub fn kerberos_on(mut self, listener: &str, realm: &Realm) -> Self {
        self.jvm_options.push(format!("-Djava.security.krb5.conf={}", realm.path("broker.conf")));
        let key = |key| format!("listener.name.{}.{key}", listener.to_lowercase());
        let login = format!(
            "com.sun.security.auth.module.Krb5LoginModule required isInitiator=false storeKey=true \
             useKeyTab=true keyTab=\"{}\" principal=\"kafka/localhost@{}\";",
            realm.path("broker.keytab"),
            realm.name
        );
        self.property(&key("sasl.enabled.mechanisms"), "GSSAPI")
            .property(&key("gssapi.sasl.jaas.config"), &login)
            .property("sasl.kerberos.service.name", "kafka")
            .property("sasl.kerberos.principal.to.local.rules", "RULE:[1:$1],RULE:[2:$1]")
    }
}
