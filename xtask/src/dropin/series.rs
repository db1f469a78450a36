//! The series of rdkafka that the drop-in stands in for, and their facade packages.

use std::fmt::{self, Write};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::dropin_dir;
use crate::scratch::{Scratch, feature_names, package_named};
use crate::workspace;

/// A series, by its minor version.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Series(u8);

impl Series {
    pub(super) const ALL: [Self; 5] = [Self(36), Self(37), Self(38), Self(39), Self::NEWEST];
    pub(super) const NEWEST: Self = Self(40);

    /// The last release of the series, which is the specification.
    pub(super) fn release(self) -> String {
        format!("{self}.{}", if self.0 == 36 { 2 } else { 0 })
    }

    /// A name for it where a manifest has several, as in `rdkafka_0_36`.
    pub(super) fn alias(self) -> String {
        format!("rdkafka_0_{}", self.0)
    }

    /// Has cargo download the real crate, and returns its metadata.
    pub(super) fn published(self) -> Result<Value> {
        let tables = format!("[dependencies]\nrdkafka = \"={}\"\n", self.release());
        Ok(package_named(&Scratch::new("published", &tables)?.packages()?, "rdkafka")?.clone())
    }

    pub(super) fn facade_dir(self) -> PathBuf {
        dropin_dir().join(format!("facade-{self}"))
    }

    /// Whether it has `milena-rdkafka`'s signatures, and so only exports that crate's items.
    pub(super) fn is_current(self) -> bool {
        self.0 >= 39
    }

    fn manifest(self, dropin: &Value) -> Result<String> {
        let text = |field: &str| &dropin[field];
        let mut manifest = format!(
            "# Written by `cargo xtask facade --write`. `[patch.crates-io]` needs a package that is really\n\
             # named rdkafka, at a version that fits.\n\
             [package]\nname = \"rdkafka\"\n\
             description = \"milena-rdkafka under the name of rdkafka {self}\"\n\
             version = \"{}\"\nedition = {}\nrust-version = {}\nlicense = {}\npublish = false\n",
            self.release(),
            text("edition"),
            text("rust_version"),
            text("license"),
        );
        if self.is_current() {
            manifest += "\n[dependencies]\n";
            manifest += "milena-rdkafka = { path = \"..\", default-features = false }\n";
        } else {
            manifest += "build = \"../series.rs\"\n\n";
            manifest += "[lib]\npath = \"../src/lib.rs\"\ndoctest = false\n\n[dependencies]\n";
            for dependency in dropin["dependencies"].as_array().context("no dependencies")? {
                if dependency["kind"].is_null() {
                    manifest += &dependency_line(dependency)?;
                }
            }
        }
        manifest += "\n[features]\n";
        for name in feature_names(dropin) {
            let enables = match self.is_current() && name != "default" {
                true => Value::from([format!("milena-rdkafka/{name}")]),
                false => dropin["features"][name].clone(),
            };
            writeln!(manifest, "{name} = {}", spaced(&enables))?;
        }
        Ok(manifest + "\n# One workspace cannot hold two packages of the same name.\n[workspace]\n")
    }
}

/// Writes the facades' manifests from the drop-in's own, or only checks that they are as written.
pub(super) fn update_manifests(writes: bool) -> Result<()> {
    let packages = workspace::members()?;
    let dropin = package_named(&packages, "milena-rdkafka")?;
    for series in Series::ALL {
        let (file, manifest) = (series.facade_dir().join("Cargo.toml"), series.manifest(dropin)?);
        if writes {
            fs::create_dir_all(series.facade_dir())?;
            fs::write(&file, &manifest)?;
        }
        let is_current = fs::read_to_string(&file).is_ok_and(|found| found == manifest);
        ensure!(is_current, "{} needs `cargo xtask facade --write`", file.display());
    }
    Ok(())
}

fn dependency_line(dependency: &Value) -> Result<String> {
    let mut fields = Vec::new();
    if let Some(path) = dependency["path"].as_str() {
        let below_root = PathBuf::from(path).strip_prefix(workspace::root())?.to_owned();
        let from_facade = format!("../../../{}", below_root.display());
        fields.push(format!("path = {:?}", from_facade.trim_end_matches('/')));
    } else {
        fields.push(format!("version = {}", dependency["req"]).replace('^', ""));
    }
    if dependency["uses_default_features"] == false {
        fields.push("default-features = false".to_owned());
    }
    if dependency["features"].get(0).is_some() {
        fields.push(format!("features = {}", spaced(&dependency["features"])));
    }
    if dependency["optional"] == true {
        fields.push("optional = true".to_owned());
    }
    let name = dependency["name"].as_str().context("a dependency has no name")?;
    Ok(format!("{name} = {{ {} }}\n", fields.join(", ")))
}

/// A JSON list of names is a TOML one too.
fn spaced(names: &Value) -> String {
    names.to_string().replace(',', ", ")
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0.{}", self.0)
    }
}

impl std::str::FromStr for Series {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|it| it.to_string() == text).ok_or("expected 0.36 to 0.40")
    }
}
