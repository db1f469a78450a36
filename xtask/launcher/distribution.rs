//! Kafka's jars, fetched from Maven Central once and kept outside the checkout.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::run;
use crate::{DEFAULT_VERSION, Release, zookeeper};

const POM: &str = include_str!("pom.xml");
const COPY_GOAL: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";
const OLDEST_JAVA: u32 = 17;
const HOW_TO_INSTALL: &str = "Kafka needs a JDK, 17 or later, and Maven on the PATH.\n  \
    Debian, Ubuntu: sudo apt-get install default-jdk-headless maven\n  \
    Fedora:         sudo dnf install java-latest-openjdk-devel maven\n  \
    macOS:          brew install openjdk maven";

/// A test's JVM lives for seconds, so compiling and verifying its code cost more than they give.
pub(crate) const QUICK_START: &[&str] = &[
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Xms128m",
    "-Xmx1g",
];

/// The jars of one Kafka release: the broker, the client, and for the default release the tools.
#[derive(Clone, Debug)]
pub struct Distribution {
    jars: PathBuf,
    pub(crate) release: Release,
}

impl Distribution {
    /// Finds a release in the cache, or fetches it there. It is fetched again if the list of jars
    /// has changed.
    pub fn get(version: &str) -> Result<Self> {
        let release = Release::of(version)?;
        check_java()?;

        let dir = cache_dir()?.join(format!("kafka-{version}"));
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let lock = File::create(dir.join("lock"))?;
        lock.lock()?;

        let jars = dir.join("jars");
        if !fs::read_to_string(jars.join("pom.xml")).is_ok_and(|fetched| fetched == POM) {
            run(Command::new("mvn").arg("--version")).context(HOW_TO_INSTALL)?;
            eprintln!("fetching Apache Kafka {version} into {}", dir.display());
            fs::write(dir.join("pom.xml"), POM)?;
            // An interrupted fetch must not pass for a whole one.
            let partial = dir.join("partial");
            run(Command::new("mvn")
                .current_dir(&dir)
                .args(["--batch-mode", "--quiet", COPY_GOAL, "-DincludeScope=runtime"])
                .args((version == DEFAULT_VERSION).then_some("-Ptools"))
                .args((release < Release(2, 4)).then_some("-Pnewer-zookeeper"))
                .arg(format!("-Dscala.version={}", release.scala()))
                .arg(format!("-Dkafka.version={version}"))
                .arg(format!("-DoutputDirectory={}", partial.display())))
            .with_context(|| format!("cannot fetch Apache Kafka {version} with Maven"))?;
            fs::write(partial.join("pom.xml"), POM)?;
            if jars.exists() {
                fs::remove_dir_all(&jars)?;
            }
            fs::rename(partial, &jars)?;
        }
        Ok(Self { jars, release })
    }

    /// A class path of all the jars.
    pub fn class_path(&self) -> String {
        self.jars.join("*").display().to_string()
    }

    /// A `java` command that starts quickly. The class path and the main class are yet to be added.
    pub fn java(&self) -> Command {
        let mut java = Command::new("java");
        java.args(QUICK_START);
        java
    }

    pub(crate) fn tool(&self, class: &str) -> Command {
        let mut tool = self.java();
        tool.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn").args(zookeeper::JVM_OPTIONS);
        tool.args(["-cp", &self.class_path(), class]);
        tool
    }
}

/// The folder, outside any checkout, where downloads and compiled Java are kept.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("there is no home folder to keep Kafka in: set XDG_CACHE_HOME")?;
    Ok(base.join("milena"))
}

fn check_java() -> Result<()> {
    let output = Command::new("java").arg("-version").output().context(HOW_TO_INSTALL)?;
    let banner = String::from_utf8_lossy(&output.stderr);
    ensure!(
        java_release(&banner).is_some_and(|release| release >= OLDEST_JAVA),
        "{HOW_TO_INSTALL}\n`java -version` says: {banner}"
    );
    Ok(())
}

fn java_release(banner: &str) -> Option<u32> {
    let (_, version) = banner.split_once("version \"")?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_release_from_java_banners() {
        assert_eq!(java_release("openjdk version \"17.0.15\" 2025-04-15"), Some(17));
        assert_eq!(java_release("Picked up options\nopenjdk version \"25\""), Some(25));
        assert_eq!(java_release("java version \"1.8.0_402\""), Some(1));
        assert_eq!(java_release("no runtime present"), None);
    }
}
