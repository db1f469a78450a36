//! Reading settings from a file or from the environment.

use std::ffi::OsString;
use std::path::Path;

use super::foreign::{self, Foreign};
use super::properties::{self, Entry};
use super::{Config, key, registry};
use crate::error::{Error, Result};
use crate::file;

/// Room for a whole bundle of CA certificates written inline.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// A file that is no properties file at all would otherwise give a message for each of its lines.
const MAX_REPORTED: usize = 20;
const ENV_PREFIX: &str = "KAFKA_";

impl Config {
    /// Sets every property in a properties file, in order.
    ///
    /// A key of another tool is ignored with a warning, unless it looks like a typo or a
    /// security setting. The error names the file, and every bad line.
    pub fn load_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let bytes = file::read(path, MAX_FILE_BYTES).map_err(|cause| {
            Error::config(format!("cannot read {}", path.display())).caused_by(cause)
        })?;
        self.load_bytes(&bytes, path).map_err(|error| error.context(path.display()))
    }

    pub(crate) fn load_bytes(&mut self, bytes: &[u8], path: &Path) -> Result<()> {
        let text = properties::decode(bytes);
        let entries = properties::parse(&text);
        let providers = entries.iter().flatten().rfind(|entry| entry.key == "config.providers");
        let providers = providers.map_or("", |entry| &entry.value);
        let (mut errors, mut passed_over) = (Vec::new(), Vec::new());
        for entry in &entries {
            let (line, outcome) = match entry {
                Ok(entry) => (entry.line, self.load_entry(entry, providers, &mut passed_over)),
                Err(line) => (*line, Err(no_entry())),
            };
            errors.extend(outcome.err().map(|error| error.context(format_args!("line {line}"))));
        }
        if !errors.is_empty() && text.contains('\0') {
            return Err(Error::config("it has zero bytes, as a key store or UTF-16 has")
                .advise("name a properties file in UTF-8, or in UTF-16 with a byte order mark"));
        }
        if errors.is_empty() && !passed_over.is_empty() {
            let keys = listed(&passed_over, ", ");
            tracing::warn!("{}: ignoring what no Kafka client reads: {keys}", path.display());
        }
        all_at_once(errors)
    }

    fn load_entry(
        &mut self,
        entry: &Entry,
        providers: &str,
        passed_over: &mut Vec<String>,
    ) -> Result<()> {
        let Entry { line, key, value } = entry;
        if registry::knows(key) {
            self.set(key, value)?;
            if check_for_placeholder(key, value, providers).is_err() {
                self.registry.note_unfilled(key);
            }
            return Ok(());
        }
        if Self::knows(key) {
            check_for_placeholder(key, value, providers)?;
            return self.set(key, value);
        }
        // The rest of a long value, whose line before lacks its backslash. It may be a secret.
        let is_name =
            key.len() <= 200 && key.chars().all(|c| c.is_alphanumeric() || "._-[]".contains(c));
        let is_word = key.chars().all(|c| c.is_lowercase() || "_-".contains(c));
        let ends_base64 = value == "=" || value.is_empty() && !is_word;
        if !is_name || !key.contains('.') && (value.ends_with(';') || ends_base64) {
            return Err(no_entry());
        }
        let place = format!("{key} (line {line})");
        match foreign::classify_key(key, value) {
            Foreign::Switch { tls, sasl } => self.security.expect(tls, sasl, &place),
            Foreign::Typo { of } => return Err(key::unknown_like(key, Some(of))),
            Foreign::Protection => return Err(key::unknown(key, Self::names())),
            Foreign::Hint | Foreign::Other => passed_over.push(place),
        }
        Ok(())
    }

    /// Sets a property for each environment variable that names one, as `KAFKA_SASL_MECHANISM`
    /// names `sasl.mechanism`. `KAFKA_BROKERS` is short for `KAFKA_BOOTSTRAP_SERVERS`.
    ///
    /// Other programs set `KAFKA_` variables too, so unknown ones are ignored, unless they
    /// look like security settings. With one such as `KAFKA_SSL=true`, a client without TLS cannot
    /// be built.
    pub fn load_env(&mut self) -> Result<()> {
        self.load_variables(std::env::vars_os())
    }

    /// Like [`load_env`](Self::load_env), with these names and values as the environment.
    pub fn load_variables(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<()> {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        // Compose files pass a variable that is unset as an empty one.
        let mut variables = Vec::from_iter(variables.filter(|(_, value)| !value.is_empty()));
        variables.sort();
        let errors = variables.iter().filter_map(|(variable, value)| {
            let variable = variable.to_string_lossy();
            self.load_variable(&variable, value).err().map(|error| error.context(variable))
        });
        all_at_once(errors.collect())
    }

    fn load_variable(&mut self, variable: &str, value: &OsString) -> Result<()> {
        let name = match variable.strip_prefix(ENV_PREFIX) {
            None => {
                if foreign::is_miscased_protection(variable, &value.to_string_lossy()) {
                    self.security.hint(variable);
                }
                return Ok(());
            }
            Some("OPTS") => {
                self.security.note_jvm_options(&value.to_string_lossy());
                return Ok(());
            }
            Some("BROKERS") => "bootstrap.servers".to_owned(),
            Some(name) => key::dotted(name),
        };
        if registry::knows(&name) {
            return self.set(&name, &value.to_string_lossy());
        }
        if let Some(known) = Self::names().find(|known| key::dotted(known) == name) {
            let value = value.to_str().ok_or_else(|| Error::config("the value is not UTF-8"))?;
            return self.set(known, value);
        }
        match foreign::classify_variable(&name, &value.to_string_lossy()) {
            _ if foreign::is_from_kubernetes(variable) => {}
            Foreign::Switch { tls, sasl } => self.security.expect(tls, sasl, variable),
            Foreign::Typo { of } if foreign::is_security(of) && foreign::is_security(&name) => {
                return Err(key::unknown_like(&name, Some(of)));
            }
            Foreign::Protection => return Err(key::unknown(&name, Self::names())),
            Foreign::Typo { of } => {
                tracing::warn!("{variable} is ignored; is it meant to set {of}?")
            }
            Foreign::Other if foreign::is_security(&name) => {
                tracing::warn!("{variable} is ignored")
            }
            Foreign::Hint => self.security.hint(variable),
            Foreign::Other => {}
        }
        Ok(())
    }
}

fn no_entry() -> Error {
    Error::config("expected key=value, or a backslash at the end of the line before")
}

/// Java's config providers replace `${name:...}` with a secret, so the text itself is not meant.
fn check_for_placeholder(key: &str, value: &str, providers: &str) -> Result<()> {
    let is_used = |name: &&str| !name.is_empty() && value.contains(&format!("${{{name}:"));
    match providers.split(',').map(str::trim).find(is_used) {
        Some(name) => {
            Err(Error::config(format!("{key}: the config provider {name:?} cannot run here"))
                .advise("write the value out, or set it through the environment"))
        }
        None => Ok(()),
    }
}

fn all_at_once(mut errors: Vec<Error>) -> Result<()> {
    match errors.len() {
        0 => Ok(()),
        1 => Err(errors.remove(0)),
        count => Err(Error::config(format!("{count} errors:\n  {}", listed(&errors, "\n  ")))),
    }
}

fn listed(items: &[impl ToString], separator: &str) -> String {
    let mut shown = Vec::from_iter(items.iter().take(MAX_REPORTED).map(ToString::to_string));
    shown.extend(
        (items.len() > MAX_REPORTED).then(|| format!("and {} more", items.len() - MAX_REPORTED)),
    );
    shown.join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_variables(variables: &[(&str, &str)]) -> Result<Config> {
        let mut config = Config::new();
        config.load_variables(variables.iter().copied()).map(|()| config)
    }

    fn from_file(text: &str) -> Result<Config> {
        let mut config = Config::new();
        config.load_bytes(text.as_bytes(), "file".as_ref()).map(|()| config)
    }

    #[test]
    fn variables_of_other_programs_are_passed_over() {
        let config = from_variables(&[
            ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
            ("KAFKA_BROKERS", "a:1"),
            ("KAFKA_CLIENT_ID", "billing"),
            ("KAFKA_REQUEST_TIMEOUT_MS", ""),
            ("CLIENT_ID", "other"),
            ("KAFKA_SSL_ENABLED", "false"),
            ("KAFKA_SSL_CLIENT_AUTH", "required"),
            ("KAFKA_SSL_SERVICE_HOST", "10.0.0.1"),
            ("KAFKA_SSL_SERVICE_PORT", "9093"),
            ("KAFKA_SSL_SERVICE_PORT_TCP_CLIENTS", "9093"),
            ("KAFKA_SSL_PORT", "tcp://10.0.0.1:9093"),
            ("KAFKA_SSL_PORT_9093_TCP", "tcp://10.0.0.1:9093"),
            ("KAFKA_SSL_PORT_9093_TCP_PROTO", "tcp"),
            ("KAFKA_SSL_PORT_9093_TCP_PORT", "9093"),
            ("KAFKA_SASL_SSL_PORT_9094_TCP_ADDR", "10.0.0.1"),
        ]);
        let client = config.unwrap().client;
        assert_eq!(client.bootstrap.addresses[0].to_string(), "a:1");
        assert_eq!(client.client_id, "billing");
    }

    #[test]
    fn a_misspelt_or_unknown_security_variable_is_an_error() {
        for name in ["KAFKA_SASL_PASWORD", "KAFKA_SSL_CAFILE"] {
            let error = from_variables(&[(name, "hunter2")]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{name}: unknown property")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn an_error_names_the_line_and_suggests_a_key() {
        assert_eq!(
            from_file("client.id=a\n\nbootstrap.server=b").unwrap_err().to_string(),
            r#"line 3: unknown property "bootstrap.server"; did you mean "bootstrap.servers"?"#
        );
    }

    #[test]
    fn utf_16_without_its_mark_is_named() {
        let text = String::from_iter("acks=1\r\nclient.id=a\r\n".chars().flat_map(|c| [c, '\0']));
        assert!(from_file(&text).unwrap_err().to_string().contains("UTF-16"));
    }

    #[test]
    fn keys_of_other_tools_may_have_any_shape_that_java_reads() {
        from_file("topic=\nmy.list[0]=a\nspring.kafka.properties[max.poll.records]=5").unwrap();
    }

    #[test]
    fn every_bad_line_is_reported_at_once_and_no_secret_with_it() {
        let file = "acks=all sasl.password=hunter2\napplication.id=a\nhunter2\n\
                    ssl.pinning=on\nhunter2==\n\
                    password=\"hunter2\";\nconfig.providers=env\nsasl.password=${env:SECRET}";
        let error = from_file(file).unwrap_err().to_string();
        let lines = Vec::from_iter(error.lines().filter_map(|it| it.trim().split(':').next()));
        assert_eq!(lines, ["6 errors", "line 1", "line 3", "line 4", "line 5", "line 6", "line 8"]);
        assert!(!error.contains("hunter2"), "{error}");
        assert!(from_file(&"?\n".repeat(1000)).unwrap_err().to_string().ends_with("and 980 more"));
    }
}
