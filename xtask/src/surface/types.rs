//! Types in rustdoc's JSON, as text that is the same however a crate spells them: aliases are
//! expanded, paths lose their modules, lifetimes go, and every type parameter is `_`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::docs::{Crate, list, tagged, text};

#[derive(Clone)]
pub(super) struct Printer<'a> {
    krate: Crate<'a>,
    /// What `Self` and the parameters of an alias stand for.
    bound: BTreeMap<&'a str, String>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(krate: Crate<'a>) -> Self {
        Self { krate, bound: BTreeMap::new() }
    }

    pub(super) fn with_self(mut self, ty: &'a Value) -> Self {
        self.bound.insert("Self", self.ty(ty));
        self
    }

    pub(super) fn ty(&self, ty: &'a Value) -> String {
        let (kind, inner) = tagged(ty);
        let mutable = if inner["is_mutable"] == true { "mut " } else { "" };
        match kind {
            "resolved_path" => self.path(inner),
            "generic" => self.bound.get(text(inner)).map_or("_", String::as_str).to_owned(),
            "primitive" => text(inner).to_owned(),
            "tuple" => format!("({})", self.types(list(inner))),
            "slice" => format!("[{}]", self.ty(inner)),
            "array" => format!("[{}; _]", self.ty(&inner["type"])),
            "borrowed_ref" => format!("&{mutable}{}", self.ty(&inner["type"])),
            "raw_pointer" => format!("*{mutable}{}", self.ty(&inner["type"])),
            "qualified_path" => format!("_::{}", text(&inner["name"])),
            "dyn_trait" => format!("dyn {}", self.traits(list(&inner["traits"]))),
            "impl_trait" => {
                format!("impl {}", self.traits(list(inner).map(|bound| &bound["trait_bound"])))
            }
            other => other.to_owned(),
        }
    }

    pub(super) fn types(&self, types: impl Iterator<Item = &'a Value>) -> String {
        types.map(|ty| self.ty(ty)).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn path(&self, path: &'a Value) -> String {
        let args = list(&path["args"]["angle_bracketed"]["args"]).filter_map(|arg| arg.get("type"));
        let mut args: Vec<_> = args.map(|ty| self.ty(ty)).collect();

        if let Some((krate, item)) = self.krate.item(&path["id"]) {
            let (kind, inner) = tagged(&item["inner"]);
            let mut there = Self::new(krate);
            for (index, parameter) in type_parameters(&inner["generics"]).enumerate() {
                if index == args.len() {
                    args.push(there.ty(&parameter["kind"]["type"]["default"]));
                }
                there.bound.insert(text(&parameter["name"]), args[index].clone());
            }
            if kind == "type_alias" {
                return there.ty(&inner["type"]);
            }
        }
        let name = self.krate.name_of(path);
        if args.is_empty() { name.to_owned() } else { format!("{name}<{}>", args.join(", ")) }
    }

    /// Type parameters and their defaults, as in `<_, _ = DefaultRuntime>`.
    pub(super) fn generics(&self, generics: &'a Value) -> String {
        let parameters =
            type_parameters(generics).map(
                |parameter| match &parameter["kind"]["type"]["default"] {
                    Value::Null => "_".to_owned(),
                    default => format!("_ = {}", self.ty(default)),
                },
            );
        let parameters: Vec<_> = parameters.collect();
        if parameters.is_empty() { String::new() } else { format!("<{}>", parameters.join(", ")) }
    }

    pub(super) fn function(&self, function: &'a Value) -> String {
        let flag = |name, word| if function["header"][name] == true { word } else { "" };
        let (is_async, is_unsafe) = (flag("is_async", "async "), flag("is_unsafe", "unsafe "));
        let generics = self.generics(&function["generics"]);
        let inputs = self.types(list(&function["sig"]["inputs"]).map(|input| &input[1]));
        let output = match &function["sig"]["output"] {
            Value::Null => "()".to_owned(),
            output => self.ty(output),
        };
        format!("{is_async}{is_unsafe}fn{generics}({inputs}) -> {output}")
    }

    fn traits(&self, bounds: impl Iterator<Item = &'a Value>) -> String {
        let mut names: Vec<_> =
            bounds.filter_map(|bound| bound.get("trait")).map(|path| self.path(path)).collect();
        names.sort();
        names.join(" + ")
    }
}

/// Those that a caller can name, which leaves out `impl Trait` arguments.
fn type_parameters(generics: &Value) -> impl Iterator<Item = &Value> {
    list(&generics["params"]).filter(|parameter| parameter["kind"]["type"]["is_synthetic"] == false)
}
