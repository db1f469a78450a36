//! `cargo xtask snapshot`: holds the public API to what `xtask/api/` records.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::scratch::Scratch;
use crate::surface::{Documented, Surface};
use crate::workspace;

/// `cargo xtask api` holds the drop-in to rdkafka instead.
const PACKAGES: [&str; 3] = ["milena", "milena-mock", "milena-registry"];

/// Those that add to the API.
const FEATURES: [&str; 8] = [
    "aws-msk-iam",
    "json",
    "metrics",
    "oidc",
    "opentelemetry",
    "registry-transport",
    "test-util",
    "tower",
];

/// These follow from private fields. `cargo xtask release semver` watches over those that were released.
const INCIDENTAL: [&str; 3] =
    ["impl RefUnwindSafe ", "impl StructuralPartialEq ", "impl UnwindSafe "];

/// The command's doctor uses this module, which says that it may change. The other hidden items are
/// recorded, since a release of the drop-in or the registry may be built with a later milena.
const UNSTABLE: &str = "crate::probe";

/// The pages of the manual exist only in rustdoc.
const MANUAL: &str = "crate::manual";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and also fail on an item that is not recorded yet.
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let root = workspace::root();
    let tables = format!(
        "[dependencies]\n\
         milena = {{ path = {root:?}, features = {FEATURES:?} }}\n\
         milena-mock = {{ path = {:?}, features = ['registry'] }}\n\
         milena-registry = {{ path = {:?}, features = ['avro', 'json-schema', 'protobuf'] }}\n",
        root.join("crates/mock"),
        root.join("crates/registry")
    );
    let documented = Documented::with_hidden(&Scratch::new("snapshot", &tables)?, &PACKAGES)?;
    for package in PACKAGES {
        let file = root.join(format!("xtask/api/{package}.txt"));
        let recorded = fs::read_to_string(&file).with_context(|| format!("{}", file.display()))?;
        let current = render(&documented.surface(package)?);

        let gone = lines_only_in(&recorded, &current);
        ensure!(gone.is_empty(), "programs rely on these, which {package} has lost:\n{gone}");
        let new = lines_only_in(&current, &recorded);
        if args.check {
            ensure!(new.is_empty(), "`cargo xtask snapshot` must record these for good:\n{new}");
        } else {
            fs::write(file, &current)?;
        }
        println!("{package}: {} items, none lost", current.lines().count());
    }
    Ok(())
}

fn render(surface: &Surface) -> String {
    // An impl names its type without the module.
    let unstable_types = surface.items().filter_map(|(item, _)| item.strip_prefix(UNSTABLE));
    let unstable_impls: Vec<_> = unstable_types.map(|it| it.replacen("::", " for ", 1)).collect();
    let is_promised = |item: &str| {
        !INCIDENTAL.iter().any(|it| item.starts_with(it))
            && ![UNSTABLE, MANUAL].iter().any(|it| item.contains(it))
            && !unstable_impls.iter().any(|it| !it.is_empty() && item.ends_with(it))
    };
    (surface.items().filter(|(item, _)| is_promised(item)))
        .map(|(item, shape)| {
            format!("{}  {shape}", item.trim_start_matches("crate::")).trim_end().to_owned() + "\n"
        })
        .collect()
}

fn lines_only_in(text: &str, other: &str) -> String {
    let other = BTreeSet::from_iter(other.lines());
    Vec::from_iter(text.lines().filter(|line| !other.contains(line))).join("\n")
}
