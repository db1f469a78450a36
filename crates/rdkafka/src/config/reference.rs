//! The table of properties, as the migration page shows it.

use super::keys::{Key, SECTIONS, Scope, Support};

/// Every librdkafka property with its default and what this crate does with it, as Markdown.
/// rdkafka lacks this.
pub fn property_reference() -> String {
    let section = |(scope, keys): &(Scope, &[Key])| {
        let rows = String::from_iter(keys.iter().map(row));
        let head = "| property | default | class | note |\n|---|---|---|---|";
        format!("### {}\n\n{head}\n{rows}", title(*scope))
    };
    Vec::from_iter(SECTIONS.iter().map(section)).join("\n")
}

fn title(scope: Scope) -> &'static str {
    match scope {
        Scope::All => "Every client",
        Scope::Producer => "Producers and admin clients",
        Scope::Consumer => "Consumers only",
        Scope::Tls => "With TLS",
        Scope::Password => "With PLAIN or SCRAM",
        Scope::Bearer => "With OAUTHBEARER",
        Scope::Oidc => "With `sasl.oauthbearer.method=oidc`",
        Scope::Kerberos => "With GSSAPI",
    }
}

fn row(key: &Key) -> String {
    let (class, note) = match key.support {
        Support::Passed => ("honoured", ""),
        Support::Honoured(note) => ("honoured", note),
        Support::Harmless(note) => ("harmless", note),
        Support::Refused(note) => ("refused", note),
    };
    // The page is the same whichever features are on.
    let default = key.default.replace("sasl_gssapi,", "").replace(',', ", ");
    format!("| `{}` | {default} | {class} | {note} |\n", key.names.join("`, `"))
}
