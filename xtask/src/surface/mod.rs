//! Everything public in a crate, under every path that reaches it.

mod docs;
mod documented;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::docs::{Crate, list, tagged, text};
pub(crate) use self::documented::Documented;
use self::types::Printer;

/// Traits that no program can usefully depend on.
const UNOBSERVABLE: &[&str] = &["Drop", "Freeze", "TrivialClone", "UnsafeUnpin"];

/// The shapes of the items, by their path or their `impl` line. Several can have one key, as do the
/// methods of one name on different kinds of builder.
#[derive(Default)]
pub(crate) struct Surface(pub(crate) BTreeMap<String, BTreeSet<String>>);

impl Surface {
    pub(crate) fn items(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|(item, shapes)| shapes.iter().map(move |shape| (item, shape)))
    }

    fn of(krate: Crate<'_>) -> Self {
        let mut surface = Self::default();
        surface.module("crate", krate, krate.root());
        surface
    }

    fn module<'a>(&mut self, path: &str, krate: Crate<'a>, module: &'a Value) {
        for item in krate.items(&module["inner"]["module"]["items"]) {
            let Some(export) = item["inner"].get("use") else {
                self.item(&format!("{path}::{}", text(&item["name"])), krate, item);
                continue;
            };
            let exported = format!("{path}::{}", text(&export["name"]));
            match krate.item(&export["id"]) {
                Some((home, target)) if export["is_glob"] == true => {
                    self.module(path, home, target)
                }
                Some((home, target)) => self.item(&exported, home, target),
                None => self.add(exported, "an item of another crate"),
            }
        }
    }

    fn item<'a>(&mut self, path: &str, krate: Crate<'a>, item: &'a Value) {
        let print = Printer::new(krate);
        let (kind, inner) = tagged(&item["inner"]);
        let generics = print.generics(&inner["generics"]);
        // A program may build or match these in full, so nothing may be added to them.
        let is_closed = !list(&item["attrs"]).any(|attribute| attribute == "non_exhaustive");
        match kind {
            "module" => {
                self.add(path, "mod");
                // Thousands of C declarations, none of which can be offered.
                if path != "crate::bindings" {
                    self.module(path, krate, item);
                }
            }
            "struct" => {
                self.add(path, format!("struct{generics}"));
                self.fields(path, krate, &inner["kind"], is_closed);
            }
            "enum" => {
                self.add(path, format!("enum{generics}"));
                self.variants(path, krate, &inner["variants"], is_closed);
            }
            "trait" => {
                self.add(path, format!("trait{generics}"));
                self.trait_items(path, krate, inner);
            }
            _ => self.add(path, member(&print, item)),
        }
        for block in krate.items(&inner["impls"]).chain(krate.items(&inner["implementations"])) {
            self.impl_block(path, krate, &block["inner"]["impl"]);
        }
    }

    fn fields<'a>(&mut self, path: &str, krate: Crate<'a>, kind: &'a Value, is_closed: bool) {
        let (style, inner) = tagged(kind);
        let ids = if style == "tuple" { inner } else { &inner["fields"] };
        let has_private = inner["has_stripped_fields"] == true || list(ids).any(Value::is_null);
        if is_closed && !has_private {
            self.add(format!("{path} in full"), format!("{style}, {} fields", list(ids).count()));
        }
        for field in krate.items(ids) {
            let ty = Printer::new(krate).ty(&field["inner"]["struct_field"]);
            self.add(format!("{path}.{}", text(&field["name"])), ty);
        }
    }

    fn variants<'a>(&mut self, path: &str, krate: Crate<'a>, ids: &'a Value, is_closed: bool) {
        if is_closed {
            self.add(format!("{path} in full"), format!("{} variants", list(ids).count()));
        }
        let variants = || krate.items(ids).map(|item| (item, &item["inner"]["variant"]));
        let can_be_cast = variants().all(|(_, variant)| variant["kind"] == "plain");
        let mut number = -1_i128;
        for (item, variant) in variants() {
            let path = format!("{path}::{}", text(&item["name"]));
            number = text(&variant["discriminant"]["value"]).parse().unwrap_or(number + 1);
            if can_be_cast {
                self.add(path, format!("variant = {number}"));
            } else {
                self.fields(&path, krate, &variant["kind"], true);
                self.add(path, "variant");
            }
        }
    }

    fn trait_items<'a>(&mut self, path: &str, krate: Crate<'a>, inner: &'a Value) {
        let print = Printer::new(krate);
        let mut required = Vec::new();
        for item in krate.items(&inner["items"]) {
            let name = text(&item["name"]);
            self.add(format!("{path}::{name}"), member(&print, item));
            let is_provided = match tagged(&item["inner"]) {
                ("function", function) => function["has_body"] == true,
                ("assoc_const", constant) => !constant["value"].is_null(),
                _ => false,
            };
            required.extend((!is_provided).then_some(name));
        }
        required.sort_unstable();
        self.add(format!("{path} in full"), format!("requires {}", required.join(", ")));
    }

    fn impl_block<'a>(&mut self, path: &str, krate: Crate<'a>, block: &'a Value) {
        if block["is_negative"] == true || !block["blanket_impl"].is_null() {
            return;
        }
        let print = Printer::new(krate).with_self(&block["for"]);
        let items = krate.items(&block["items"]);
        if block["trait"].is_null() {
            // The builder of a typed consumer has methods of the same names as that of bytes.
            let owner = print.ty(&block["for"]);
            let suffix =
                if owner.contains("<Typed<") { format!(" of {owner}") } else { String::new() };
            for item in items {
                self.add(format!("{path}::{}{suffix}", text(&item["name"])), member(&print, item));
            }
        } else if !UNOBSERVABLE.contains(&krate.name_of(&block["trait"])) {
            let line =
                format!("impl {} for {}", print.path(&block["trait"]), print.ty(&block["for"]));
            for item in items {
                if let Some(associated) = item["inner"].get("assoc_type") {
                    let ty = print.ty(&associated["type"]);
                    self.add(format!("{line}: {}", text(&item["name"])), ty);
                }
            }
            self.add(line, "");
        }
    }

    fn add(&mut self, key: impl Into<String>, shape: impl Into<String>) {
        self.0.entry(key.into()).or_default().insert(shape.into());
    }
}

/// The shape of an item that has no others inside it.
fn member<'a>(print: &Printer<'a>, item: &'a Value) -> String {
    match tagged(&item["inner"]) {
        ("function", function) => print.function(function),
        ("assoc_type", _) => "type".to_owned(),
        ("type_alias", alias) => format!("type = {}", print.ty(&alias["type"])),
        (_, constant) => format!("const {}", print.ty(&constant["type"])),
    }
}
