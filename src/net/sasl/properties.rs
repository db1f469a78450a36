//! Choosing a mechanism from Java's properties or librdkafka's.

use super::jaas::Jaas;
use super::{Login, Method, Password, PasswordScheme, Sasl};
use crate::config::{Address, Properties, Secret, quoted_start};
use crate::error::{Error, Result};

const MECHANISMS: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI";
const HANDLER: &str = "sasl.login.callback.handler.class";

impl Sasl {
    /// Takes the properties that it uses. What was chosen in code needs none.
    pub(in crate::net) fn resolve(
        chosen: Option<Self>,
        properties: &mut Properties,
        brokers: &[Address],
    ) -> Result<Self> {
        let named = properties.take_text("sasl.mechanism").map(|name| name.to_ascii_uppercase());
        let sasl = match (chosen, named) {
            (Some(sasl), Some(name)) if !name.eq_ignore_ascii_case(sasl.name()) => {
                return Err(Error::config(format!(
                    "sasl.mechanism is {name}, but the builder was given {}",
                    sasl.name()
                )));
            }
            (Some(sasl), _) => {
                if properties.take_text("sasl.oauthbearer.method").is_some_and(|m| m == "oidc") {
                    return Err(Error::config(
                        "sasl.oauthbearer.method is oidc, but the builder was given a mechanism",
                    ));
                }
                sasl
            }
            (None, name) => Sources::new(properties, brokers)?.into_sasl(name)?,
        };
        sasl.login().map_or(Ok(()), Login::check)?;
        Ok(sasl)
    }
}

/// Most settings can be a property, or an option in `sasl.jaas.config`.
pub(super) struct Sources<'a> {
    pub(super) properties: &'a mut Properties,
    pub(super) jaas: Jaas,
    #[cfg_attr(not(feature = "aws-msk-iam"), expect(dead_code))]
    pub(super) brokers: &'a [Address],
}

impl<'a> Sources<'a> {
    pub(super) fn new(properties: &'a mut Properties, brokers: &'a [Address]) -> Result<Self> {
        let jaas = properties.take("sasl.jaas.config").map(|line| Jaas::parse(line.expose()));
        // A credential cache would otherwise log in as someone else, with no word of it.
        if jaas.is_none() && properties.has_jaas_file() {
            tracing::warn!(
                "the JAAS file in KAFKA_OPTS is not read; to use its login, put the module of its \
                 KafkaClient section in sasl.jaas.config"
            );
        }
        Ok(Self { properties, jaas: jaas.transpose()?.unwrap_or_default(), brokers })
    }

    fn into_sasl(mut self, named: Option<String>) -> Result<Sasl> {
        // Both other clients default to Kerberos, so its files often leave the mechanism out.
        let is_for_kerberos = self.jaas.module.as_deref() == Some("Krb5LoginModule")
            || self.properties.has_any_under("sasl.kerberos.");
        let mechanism =
            named.as_deref().or(is_for_kerberos.then_some("GSSAPI")).ok_or_else(|| {
                Error::config("security.protocol has SASL, but sasl.mechanism is not set")
                    .advise(format_args!("set it to {MECHANISMS}"))
            })?;
        let sasl = match mechanism {
            "PLAIN" => self.password(PasswordScheme::Plain),
            "SCRAM-SHA-256" => self.password(PasswordScheme::Scram256),
            "SCRAM-SHA-512" => self.password(PasswordScheme::Scram512),
            "OAUTHBEARER" | "AWS_MSK_IAM" => self.bearer(mechanism),
            "GSSAPI" => self.kerberos(),
            _ => Err(Error::config(format!(
                "sasl.mechanism: expected {MECHANISMS}, not {}",
                quoted_start(mechanism)
            ))),
        }?;
        match self.jaas.options.keys().next() {
            Some(name) => Err(Error::config(format!(
                "sasl.jaas.config has the option {name:?}, which {mechanism} would not use"
            ))),
            None => Ok(sasl),
        }
    }

    fn password(&mut self, scheme: PasswordScheme) -> Result<Sasl> {
        // In Java either module serves either mechanism.
        self.expect_module(&["PlainLoginModule", "ScramLoginModule"])?;
        let username = self.require("sasl.username", "username")?;
        let password = self.require("sasl.password", "password")?;
        let is_delegation_token = scheme != PasswordScheme::Plain
            && (self.jaas.options.remove("tokenauth"))
                .is_some_and(|flag| flag.expose().eq_ignore_ascii_case("true"));
        let login = Login::new(username.expose(), password.expose());
        Ok(Sasl(Method::Password(Password { scheme, login, is_delegation_token })))
    }

    fn bearer(&mut self, mechanism: &str) -> Result<Sasl> {
        let handler = self.properties.take_text(HANDLER);
        match handler.as_deref().and_then(|class| class.rsplit('.').next()) {
            None if mechanism == "AWS_MSK_IAM" => self.iam(),
            Some("IAMClientCallbackHandler" | "IAMOAuthBearerLoginCallbackHandler") => self.iam(),
            None | Some("OAuthBearerLoginCallbackHandler") if mechanism == "OAUTHBEARER" => {
                self.expect_module(&["OAuthBearerLoginModule"]).and_then(|()| self.oauth())
            }
            Some("JaasClientOauthLoginCallbackHandler") if mechanism == "OAUTHBEARER" => {
                self.expect_module(&["OAuthBearerLoginModule"]).and_then(|()| self.strimzi_oauth())
            }
            _ => Err(java_class(HANDLER)),
        }
    }

    fn iam(&mut self) -> Result<Sasl> {
        self.expect_module(&["IAMLoginModule", "OAuthBearerLoginModule"])?;
        #[cfg(feature = "aws-msk-iam")]
        return super::MskIam::from_sources(self).map(Sasl::oauth_bearer);
        #[cfg(not(feature = "aws-msk-iam"))]
        Err(needs_feature("MSK's IAM", "aws-credentials"))
    }

    fn kerberos(&mut self) -> Result<Sasl> {
        self.expect_module(&["Krb5LoginModule"])?;
        #[cfg(feature = "kerberos")]
        return super::kerberos::Kerberos::from_sources(self).map(Sasl::custom);
        #[cfg(not(feature = "kerberos"))]
        Err(needs_feature("Kerberos (GSSAPI)", "kerberos"))
    }

    fn expect_module(&self, modules: &[&str]) -> Result<()> {
        match &self.jaas.module {
            Some(module) if !modules.contains(&&**module) => Err(Error::config(format!(
                "sasl.jaas.config names {module}, but this mechanism takes {}",
                modules.join(" or ")
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn either(&mut self, property: &str, option: &str) -> Result<Option<Secret>> {
        match (self.properties.take(property), self.jaas.options.remove(option)) {
            (Some(one), Some(other)) if one != other => {
                Err(Error::config(format!("{property} differs from {option} in sasl.jaas.config")))
            }
            (one, other) => Ok(one.or(other)),
        }
    }

    pub(super) fn require(&mut self, property: &str, option: &str) -> Result<Secret> {
        self.either(property, option)?.ok_or_else(|| {
            let typo = self.jaas.options.keys().find(|it| strsim::osa_distance(it, option) <= 2);
            let found = typo.map(|name| format!(", which has {name:?}")).unwrap_or_default();
            Error::config(format!("set {property}, or {option} in sasl.jaas.config{found}"))
        })
    }
}

pub(super) fn java_class(property: &str) -> Error {
    Error::config(format!("{property} names a Java class that cannot run here"))
        .advise("write it as a token provider for Sasl::oauth_bearer")
}

#[cfg(not(all(feature = "oidc", feature = "aws-credentials", feature = "kerberos")))]
pub(super) fn needs_feature(what: &str, feature: &str) -> Error {
    Error::new(crate::ErrorKind::Unsupported, format!("{what} needs milena's `{feature}` feature"))
}
