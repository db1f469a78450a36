//! Apicurio Registry, a real server of Confluent's schema registry API.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::distribution::QUICK_START;
use crate::port::Port;
use crate::process::{self, Lifetime, run};
use crate::{cache_dir, wait_for};

/// A release whose whole server is on Maven Central. It has no GUIDs.
const VERSION: &str = "2.3.1.Final";
const COPY_GOAL: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy";

/// A registry on loopback that keeps its schemas in memory. It ends when this is dropped, or with
/// the process that started it.
#[derive(Debug)]
pub struct Apicurio {
    process: Child,
    port: Port,
}

impl Apicurio {
    /// The path of Confluent's API on the server.
    pub const API_PATH: &str = "/apis/ccompat/v6";

    /// Fetches it if it is not in the cache, and starts it with its log in `dir`.
    pub fn start(dir: &Path) -> Result<Self> {
        let (jar, port) = (fetch()?, Port::reserve()?);
        fs::create_dir_all(dir)?;
        let log = dir.join("apicurio.log");
        let mut java = Command::new("java");
        java.args(QUICK_START).arg("-Dquarkus.http.host=127.0.0.1");
        java.arg(format!("-Dquarkus.http.port={}", port.number)).arg("-jar").arg(jar);
        let this = Self { process: process::spawn(&java, &log, Lifetime::Owned)?, port };
        wait_for(Duration::from_secs(120), || Ok(TcpStream::connect(this.address()).ok()))?
            .with_context(|| format!("Apicurio did not start: see {}", log.display()))?;
        Ok(this)
    }

    /// As `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number)
    }

    /// Its `schema.registry.url`.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.address(), Self::API_PATH)
    }

    /// Stops or continues its process. While it is frozen, it takes connections and answers none.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        process::signal(self.process.id(), if is_frozen { "STOP" } else { "CONT" })
    }
}

impl Drop for Apicurio {
    fn drop(&mut self) {
        // Waiting closes its input, at which its watchdog ends it.
        let _already_ended = self.process.wait();
    }
}

fn fetch() -> Result<PathBuf> {
    let dir = cache_dir()?.join(format!("apicurio-{VERSION}"));
    fs::create_dir_all(&dir)?;
    let lock = File::create(dir.join("lock"))?;
    lock.lock()?;
    let finished = dir.join("finished");
    if !finished.exists() {
        eprintln!("fetching Apicurio Registry {VERSION} into {}", dir.display());
        let artifact = format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
        let mut maven = Command::new("mvn");
        maven.args(["--batch-mode", "--quiet", COPY_GOAL, &artifact, "-DoutputDirectory=."]);
        run(maven.current_dir(&dir)).context("cannot fetch Apicurio with Maven")?;
        let archive = format!("apicurio-registry-app-{VERSION}-all.tar.gz");
        run(Command::new("tar").args(["-xzf", &archive]).current_dir(&dir))?;
        fs::remove_file(dir.join(archive))?;
        fs::write(finished, "")?;
    }
    Ok(dir.join(format!("apicurio-registry-app-{VERSION}-runner.jar")))
}
