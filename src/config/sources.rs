//! Reading settings from a file or from the environment.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Config, key, properties};
use crate::error::{Error, Result};

/// Room for a whole bundle of CA certificates written inline.
const MAX_FILE_SIZE: u64 = 4 << 20;

const ENV_PREFIX: &str = "KAFKA_";
const SECURITY_PREFIXES: [&str; 4] = ["ssl.", "sasl.", "security.", "enable.ssl."];

impl Config {
    /// Sets every property in a properties file, in order. An error names the file and the line.
    pub fn load_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
            .map_err(|cause| {
                Error::config(format!("cannot read {}", path.display())).caused_by(cause)
            })?;
        self.load_bytes(&bytes).map_err(|error| error.context(path.display()))
    }

    pub(crate) fn load_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() as u64 > MAX_FILE_SIZE {
            return Err(Error::config("over 4 MiB, which is too large for a properties file"));
        }
        self.load_properties(&properties::decode(bytes))
    }

    fn load_properties(&mut self, text: &str) -> Result<()> {
        let entries = properties::parse(text)
            .map_err(|line| Error::config(format!("line {line}: expected key=value")))?;
        entries.iter().try_for_each(|entry| {
            self.set(&entry.key, &entry.value)
                .map_err(|error| error.context(format_args!("line {}", entry.line)))
        })
    }

    /// Sets a property for each environment variable that names one, as `KAFKA_SASL_MECHANISM`
    /// names `sasl.mechanism`. `KAFKA_BROKERS` is short for `KAFKA_BOOTSTRAP_SERVERS`.
    ///
    /// Other programs set `KAFKA_` variables too, so unknown ones are passed over, unless they
    /// look like security settings.
    pub fn load_env(&mut self) -> Result<()> {
        self.load_variables(std::env::vars_os())
    }

    fn load_variables(
        &mut self,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<()> {
        let mut variables: Vec<_> = variables.collect();
        variables.sort();
        for (variable, value) in &variables {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(ENV_PREFIX) else { continue };
            let name =
                if name == "BROKERS" { "bootstrap.servers".into() } else { key::dotted(name) };
            // Compose files pass a variable that is unset as an empty one.
            if value.is_empty() {
                continue;
            }
            if Self::names().any(|known| known == name)
                || SECURITY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            {
                (value.to_str().ok_or_else(|| Error::config("the value is not UTF-8")))
                    .and_then(|value| self.set(&name, value))
                    .map_err(|error| error.context(&variable))?;
            } else if let Some(nearest) = key::nearest(&name, Self::names(), 2) {
                tracing::warn!("{variable} is ignored; is it meant to set {nearest}?");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_variables(variables: &[(&str, &str)]) -> Result<Config> {
        let mut config = Config::new();
        config.load_variables(variables.iter().map(|(name, value)| (name.into(), value.into())))?;
        Ok(config)
    }

    #[test]
    fn variables_of_other_programs_are_passed_over() {
        let config = from_variables(&[
            ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
            ("KAFKA_BROKERS", "a:1"),
            ("KAFKA_CLIENT_ID", "billing"),
            ("KAFKA_REQUEST_TIMEOUT_MS", ""),
            ("CLIENT_ID", "other"),
        ]);
        let client = config.unwrap().client;
        assert_eq!(client.bootstrap.addresses[0].to_string(), "a:1");
        assert_eq!(client.client_id, "billing");
    }

    #[test]
    fn a_misspelt_security_variable_is_an_error() {
        let error = from_variables(&[("KAFKA_SASL_PASWORD", "hunter2")]).unwrap_err().to_string();
        assert!(error.starts_with("KAFKA_SASL_PASWORD: unknown property"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }

    #[test]
    fn an_error_names_the_line_and_suggests_a_key() {
        let error = Config::new().load_properties("client.id=a\n\nbootstrap.server=b").unwrap_err();
        assert_eq!(
            error.to_string(),
            r#"line 3: unknown property "bootstrap.server"; did you mean "bootstrap.servers"?"#
        );
    }
}
