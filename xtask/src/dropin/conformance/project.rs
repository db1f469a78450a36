//! Builds rdkafka's tests and examples, byte for byte as published, against either crate.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::dropin::series::Series;
use crate::dropin::{compat_dir, sys_facade_dir};
use crate::scratch::{Scratch, executables};
use crate::workspace;

/// The one file that is replaced, and the dependency that only that file needs. Before 0.40 there
/// is neither, and the environment names the broker.
const CONTAINERS: &str = "utils/containers.rs";
const CONTAINERS_DEPENDENCY: &str = "testcontainers-modules";

pub(super) struct Built {
    pub(super) series: Series,
    /// One executable with all the tests.
    pub(super) tests: PathBuf,
    pub(super) examples: BTreeMap<String, PathBuf>,
    pub(super) logs: PathBuf,
}

pub(super) fn build(series: Series, real: bool) -> Result<Built> {
    let upstream = series.published()?;
    let source = workspace::dir_of(&upstream)?;
    let name = format!("conformance-{}{}", series.alias(), if real { "-real" } else { "" });
    let scratch = Scratch::new(&name, &manifest_tables(series, &upstream, real)?)?;
    scratch.copy(&source.join("examples"), "examples")?;
    write_tests(&scratch, &upstream, &source.join("tests"))?;

    let built = executables(&mut scratch.cargo(&["build", "--test=suite", "--examples"]))?;
    let mut examples = BTreeMap::from_iter(built);
    let tests = examples.remove("suite").context("cargo built no tests")?;
    Ok(Built { series, tests, examples, logs: scratch.dir().join("logs") })
}

fn manifest_tables(series: Series, upstream: &Value, real: bool) -> Result<String> {
    let (rdkafka, sys) = if real {
        let version = format!("version = \"={}\"", series.release());
        (version, "version = \"4\", default-features = false".to_owned())
    } else {
        (format!("path = {:?}", series.facade_dir()), format!("path = {:?}", sys_facade_dir()))
    };
    let mut tables = format!(
        "[features]\ndefault = [\"zstd\"]\nzstd = [\"rdkafka/zstd\"]\n\n\
         [lints.rust]\nwarnings = \"allow\"\n\n\
         [dependencies]\nlog = \"0.4\"\nrdkafka = {{ {rdkafka} }}\nrdkafka-sys = {{ {sys} }}\n"
    );
    for dependency in upstream["dependencies"].as_array().context("rdkafka lists no dependency")? {
        let Value::String(name) = &dependency["name"] else { continue };
        if dependency["kind"] == "dev" && name != CONTAINERS_DEPENDENCY {
            let (version, features) = (&dependency["req"], &dependency["features"]);
            let defaults = &dependency["uses_default_features"];
            let options = format!("default-features = {defaults}, features = {features}");
            writeln!(tables, "{name} = {{ version = {version}, {options} }}")?;
        }
    }
    Ok(tables)
}

/// Makes each test file a module of one executable, which is much quicker to build than ten.
fn write_tests(scratch: &Scratch, upstream: &Value, tests: &Path) -> Result<()> {
    let suite = Path::new("tests/suite");
    let helpers = suite.join("helpers");
    if tests.join("utils").is_dir() {
        scratch.copy_except(&tests.join("utils"), &helpers, &|file| file.ends_with(CONTAINERS))?;
        let containers = compat_dir().join("conformance/containers.rs");
        scratch.copy(&containers, helpers.join("containers.rs"))?;
    } else {
        scratch.copy(&tests.join("utils.rs"), helpers.join("mod.rs"))?;
    }

    let mut main = String::from("#[path = \"helpers/mod.rs\"]\nmod utils;\n");
    for target in upstream["targets"].as_array().context("rdkafka lists no target")? {
        let Value::String(name) = &target["name"] else { continue };
        if target["kind"][0] == "test" && name != "utils" {
            scratch.copy(&tests.join(format!("{name}.rs")), suite.join(name).join("mod.rs"))?;
            // Each file declares `mod utils`, and also reaches it as `crate::utils`.
            scratch.write(suite.join(name).join("utils/mod.rs"), "pub use crate::utils::*;\n")?;
            writeln!(main, "mod {name};")?;
        }
    }
    scratch.write(suite.join("main.rs"), main)
}
