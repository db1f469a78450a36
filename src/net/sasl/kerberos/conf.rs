//! `krb5.conf`, as far as a client needs it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::key::KeyType;
use crate::config::decode_text;
use crate::error::{Error, Result};
use crate::file;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Files may include each other.
const MAX_FILES: usize = 200;

/// Each value with the names that lead to it, such as `realms`, `EXAMPLE.COM`, `kdc`. Where a
/// setting takes one value, the first wins.
#[derive(Default)]
pub(super) struct Conf {
    values: Vec<(Vec<String>, String)>,
    files_read: usize,
}

impl Conf {
    /// Reads those of the files in `KRB5_CONFIG` that exist, or else the system's.
    pub(super) fn load() -> Result<Self> {
        let list = env::var_os("KRB5_CONFIG")
            .filter(|list| !list.is_empty())
            .unwrap_or("/etc/krb5.conf".into());
        let mut conf = Self::default();
        for path in env::split_paths(&list).filter(|path| path.exists()) {
            conf.include(&path)?;
        }
        if conf.files_read == 0 {
            return Err(Error::config(format!(
                "Kerberos needs {}, which is missing",
                list.display()
            ))
            .advise("set KRB5_CONFIG to a krb5.conf that names the realm's KDC"));
        }
        Ok(conf)
    }

    /// A folder stands for those of its files that no editor or package manager left there.
    fn include(&mut self, path: &Path) -> Result<()> {
        let unreadable =
            |cause| Error::config(format!("cannot read {}", path.display())).caused_by(cause);
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            return Err(Error::config(format!("{} is one include too many", path.display())));
        }
        if !path.is_dir() {
            let text = decode_text(&file::read(path, MAX_FILE_BYTES).map_err(unreadable)?);
            return self.read(&text);
        }
        let is_meant = |name: &str| {
            name.ends_with(".conf") && !name.starts_with('.')
                || name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let entries = fs::read_dir(path).map_err(unreadable)?.flatten();
        let entries = entries.filter(|entry| is_meant(&entry.file_name().to_string_lossy()));
        let mut files =
            Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| path.is_file()));
        files.sort();
        files.iter().try_for_each(|file| self.include(file))
    }

    pub(super) fn read(&mut self, text: &str) -> Result<()> {
        let mut names: Vec<String> = Vec::new();
        for line in text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim())
        {
            let (word, rest) = line.split_once(char::is_whitespace).unwrap_or_default();
            if line.starts_with(['#', ';']) {
                continue;
            } else if matches!(word, "include" | "includedir") {
                self.include(rest.trim().as_ref())?;
            } else if let Some((section, _)) =
                line.strip_prefix('[').and_then(|it| it.split_once(']'))
            {
                names = vec![section.to_owned()];
            } else if line.starts_with('}') {
                names.truncate(names.len().saturating_sub(1).max(1));
            } else if let Some((name, value)) = line.split_once('=') {
                let (name, value) = (name.trim().trim_end_matches('*').to_owned(), value.trim());
                // The brace that opens a group may stand on the next line.
                match value {
                    "{" => names.push(name),
                    "" if names == ["realms"] => names.push(name),
                    _ if names.len() > 2 => {}
                    _ => self
                        .values
                        .push(([&names[..], &[name]].concat(), value.trim_matches('"').into())),
                }
            }
        }
        Ok(())
    }

    fn all<'a>(&'a self, names: &[&str]) -> impl Iterator<Item = &'a str> {
        self.values.iter().filter(move |(path, _)| path == names).map(|(_, value)| &**value)
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.all(&["libdefaults", name]).next()
    }

    pub(super) fn default_realm(&self) -> Option<&str> {
        self.setting("default_realm")
    }

    /// Whether a setting that is on by default has been left on.
    pub(super) fn allows(&self, name: &str) -> bool {
        let is_off =
            |value: &str| ["false", "no", "n", "off", "0", "nil"].contains(&&*value.to_lowercase());
        !self.setting(name).is_some_and(is_off)
    }

    pub(super) fn kdcs(&self, realm: &str) -> Result<Vec<String>> {
        let names = ["realms", realm, "kdc"];
        // Java takes several on one line.
        let lines = self.all(&names).flat_map(|line| line.split(['#', ';']).next());
        let words =
            lines.flat_map(|line| line.split([' ', '\t', ','])).filter(|word| !word.is_empty());
        let kdcs = Vec::from_iter(words.map(str::to_owned));
        if kdcs.is_empty() {
            return Err(Error::config(format!("krb5.conf names no KDC for the realm {realm:?}"))
                .advise("add a kdc line for it under [realms]; DNS is not asked for one"));
        }
        Ok(kdcs)
    }

    /// By the longest end of the host's name that `[domain_realm]` has.
    pub(super) fn realm_of(&self, host: &str) -> Option<&str> {
        let ends = host.match_indices('.').flat_map(|(at, _)| [&host[at..], &host[at + 1..]]);
        std::iter::once(host).chain(ends).find_map(|end| self.all(&["domain_realm", end]).next())
    }

    pub(super) fn key_types(&self) -> Result<Vec<KeyType>> {
        let list = self.setting("permitted_enctypes").unwrap_or("default").to_lowercase();
        let mut types = Vec::new();
        for word in list.split([' ', '\t', ',']) {
            let name = word.trim_start_matches(['+', '-']);
            let is_named =
                |it: &KeyType| matches!(name, "default" | "aes") || it.names().contains(&name);
            types.retain(|it| !is_named(it));
            types.extend(
                KeyType::ALL.into_iter().filter(|it| is_named(it) && !word.starts_with('-')),
            );
        }
        if types.is_empty() {
            return Err(Error::config("permitted_enctypes in krb5.conf allows no type with AES"));
        }
        Ok(types)
    }

    pub(super) fn cache_name(&self) -> String {
        self.named("KRB5CCNAME", "default_ccache_name")
            .unwrap_or_else(|| expand("/tmp/krb5cc_%{uid}"))
    }

    /// The keytab that MIT's library logs in with by itself, if one is named.
    pub(super) fn client_keytab(&self) -> Option<PathBuf> {
        self.named("KRB5_CLIENT_KTNAME", "default_client_keytab_name")
            .map(|name| keytab_path(&name))
    }

    pub(super) fn default_keytab(&self) -> PathBuf {
        keytab_path(
            &self.named("KRB5_KTNAME", "default_keytab_name").unwrap_or("/etc/krb5.keytab".into()),
        )
    }

    fn named(&self, variable: &str, setting: &str) -> Option<String> {
        env::var(variable)
            .ok()
            .filter(|name| !name.is_empty())
            .or(self.setting(setting).map(expand))
    }
}

/// Java writes `file://`, and MIT `FILE:`.
pub(super) fn keytab_path(name: &str) -> PathBuf {
    let prefixes = ["file://", "file:", "FILE:", "WRFILE:"];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name).into()
}

fn expand(name: &str) -> String {
    #[cfg(unix)]
    let user = rustix::process::getuid().as_raw().to_string();
    #[cfg(not(unix))]
    let user = env::var("USERNAME").unwrap_or_default();
    let name = name.replace("%{TEMP}", &env::temp_dir().to_string_lossy());
    ["%{uid}", "%{euid}", "%{USERID}"].iter().fold(name, |name, token| name.replace(token, &user))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_those_that_it_includes_are_read() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.conf"), "[realms]\nA.TEST = {\nkdc = first\n}").unwrap();
        fs::write(folder.path().join("a.conf~"), "[realms]\nA.TEST = {\nkdc = stale\n}").unwrap();
        let mut conf = Conf::default();
        conf.read(&format!(
            "\u{feff}includedir {}\r\n[libdefaults]\r\n # default_realm = NO\r\n \
             default_realm = A.TEST\r\n\
             permitted_enctypes = DEFAULT -aes128-cts -aes128-sha2 rc4\n rdns = No\n[realms]\n\
             A.TEST =\n{{\n names = {{\n kdc = nested\n }}\n kdc = second:750 third # old\n }}*\n\
             [domain_realm]\n.b.test = B.TEST\nkafka.b.test = C.TEST",
            folder.path().display()
        ))
        .unwrap();
        assert_eq!(conf.default_realm(), Some("A.TEST"));
        assert_eq!(conf.kdcs("A.TEST").unwrap(), ["first", "second:750", "third"]);
        assert_eq!(conf.key_types().unwrap(), [KeyType::Aes256Sha1, KeyType::Aes256Sha384]);
        assert!(!conf.allows("rdns") && conf.allows("dns_canonicalize_hostname"));
        let realms = ["x.b.test", "x.kafka.b.test", "b.test"].map(|host| conf.realm_of(host));
        assert_eq!(realms, [Some("B.TEST"), Some("C.TEST"), None]);
    }

    #[test]
    fn a_file_that_includes_itself_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("include {}", file.path().display())).unwrap();
        let error = Conf::default().include(file.path()).unwrap_err();
        assert!(error.to_string().contains("one include too many"), "{error}");
    }
}
