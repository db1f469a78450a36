//! The name of a user or a service.

use std::fmt;

use bytes::Buf;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Principal {
    pub(super) parts: Vec<String>,
    pub(super) realm: String,
}

impl Principal {
    /// Reads `name/instance@REALM`. The realm is empty if it is left out.
    pub(super) fn parse(text: &str) -> Self {
        let (name, realm) = text.rsplit_once('@').unwrap_or((text, ""));
        Self {
            parts: name.split('/').map(|part| part.replace("\\@", "@")).collect(),
            realm: realm.to_owned(),
        }
    }

    pub(super) fn service(name: &str, instance: &str, realm: &str) -> Self {
        Self { parts: vec![name.to_owned(), instance.to_owned()], realm: realm.to_owned() }
    }

    /// The service of `issuing_realm` whose tickets are shown to the KDC of `realm`.
    pub(super) fn ticket_granting(realm: &str, issuing_realm: &str) -> Self {
        Self::service("krbtgt", realm, issuing_realm)
    }

    /// The realm that it grants tickets for, if it is a ticket-granting service.
    pub(super) fn grants_for(&self) -> Option<&str> {
        match &self.parts[..] {
            [name, realm] if name == "krbtgt" => Some(realm),
            _ => None,
        }
    }

    /// Whether this, which may lack its realm, is a name for `whole`.
    pub(super) fn names(&self, whole: &Self) -> bool {
        self.parts == whole.parts && (self.realm.is_empty() || self.realm == whole.realm)
    }

    /// As keytabs and credential caches store one: the realm and then the parts, each after its
    /// length, which takes `length_bytes`.
    pub(super) fn read(bytes: &mut &[u8], parts: u32, length_bytes: usize) -> Option<Self> {
        let mut text = || Some(String::from_utf8_lossy(counted(bytes, length_bytes)?).into_owned());
        let realm = text()?;
        Some(Self { parts: (0..parts).map(|_| text()).collect::<Option<_>>()?, realm })
    }
}

/// Takes a big-endian length, and then that many bytes.
pub(super) fn counted<'a>(bytes: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = bytes.try_get_uint(length_bytes).ok()?;
    bytes.split_off(..usize::try_from(length).ok()?)
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.realm.is_empty() { "" } else { "@" };
        write!(f, "{}{at}{}", self.parts.join("/").escape_debug(), self.realm.escape_debug())
    }
}
