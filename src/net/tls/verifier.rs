//! The check of a broker's certificate.
//!
//! rustls goes first. Under a private CA milena's own check follows, for two reasons: it takes the
//! old forms that rustls does not, and it looks at what rustls leaves out, such as a root's dates.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, SignatureScheme};
use std::sync::Arc;
use x509_cert::der::Encode;

use super::Tls;
use super::roots::{PrivateRoots, Roots};
use super::x509::{self, Certificate, Fault};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts anything.
    roots: Option<Roots>,
    skips_host_name: bool,
    is_strict: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// What a broker has shown, and where and when.
struct Shown<'a> {
    leaf: &'a CertificateDer<'a>,
    intermediates: &'a [CertificateDer<'a>],
    host: &'a ServerName<'a>,
    now: UnixTime,
}

impl Shown<'_> {
    fn parse(&self) -> Result<(Certificate, Vec<Certificate>), Fault> {
        let intermediates = self.intermediates.iter().flat_map(|der| Certificate::parse(der));
        Ok((Certificate::parse(self.leaf)?, intermediates.collect()))
    }
}

impl Verifier {
    pub(super) fn new(settings: &Tls, provider: &Arc<CryptoProvider>) -> Result<Self> {
        if settings.skips_verification && !settings.revocations.is_empty() {
            return Err(Error::config("revocation lists are set, but verification is off"));
        }
        if settings.skips_verification && settings.is_strict {
            return Err(Error::config("strict verification is asked for, but verification is off"));
        }
        let roots = (!settings.skips_verification).then(|| Roots::load(settings, provider));
        Ok(Self {
            roots: roots.transpose()?,
            skips_host_name: settings.skips_host_name,
            is_strict: settings.is_strict,
            algorithms: provider.signature_verification_algorithms,
        })
    }

    fn check(&self, roots: &Roots, shown: &Shown<'_>) -> Result<(), Fault> {
        let public = roots.public.as_ref().map(|webpki| self.ask_rustls(&**webpki, shown));
        let public = public.unwrap_or(Err(Fault::UnknownIssuer));
        let Err(public) = public else { return Ok(()) };
        let private = roots.private.as_ref().map(|roots| self.check_under_private_ca(roots, shown));
        match (private, public) {
            // rustls stops at the form, before it has looked for the CA.
            (None, Fault::OldForm { details }) => Err(Fault::OldFormWithoutNamedCa { details }),
            (Some(outcome), Fault::OldForm { .. }) => outcome,
            (None | Some(Err(Fault::UnknownIssuer)), public) => Err(public),
            (Some(outcome), _) => outcome,
        }
    }

    fn check_under_private_ca(&self, roots: &PrivateRoots, shown: &Shown<'_>) -> Result<(), Fault> {
        let by_rustls = self.ask_rustls(&*roots.webpki, shown);
        let Ok((leaf, intermediates)) = shown.parse() else { return by_rustls };
        let is_pinned = roots.authorities.pins(&leaf);
        let chain = match (roots.authorities.check(&leaf, &intermediates, shown.now), by_rustls) {
            (Ok(_), Ok(())) => return Ok(()),
            // A pinned certificate is trusted as it is, whatever it says that it is for.
            (Err(Fault::NotForServers(_)), _) if is_pinned => vec![&leaf],
            (Err(fault @ Fault::Unreadable), Err(Fault::OldForm { .. })) => return Err(fault),
            (Err(Fault::Unreadable), by_rustls) => return by_rustls,
            // These say only that no chain was found here, and rustls has found one.
            (Err(Fault::UnknownIssuer | Fault::SelfSigned | Fault::BadSignature), Ok(())) => {
                return Ok(());
            }
            (Err(fault), _) => return Err(fault),
            (Ok(chain), Err(fault)) => {
                let old_form =
                    leaf.old_form_as_leaf().or(chain.iter().find_map(|it| it.old_form()));
                match old_form {
                    Some(details) if self.is_strict => return Err(Fault::OldForm { details }),
                    None if !is_pinned => return Err(fault),
                    _ => chain,
                }
            }
        };
        if let Some(lacking) = x509::lacking_key(chain[0].key(), &self.algorithms) {
            return Err(Fault::Lacking(lacking));
        }
        if self.skips_host_name { Ok(()) } else { x509::check_host(&leaf, shown.host) }
    }

    fn ask_rustls(&self, webpki: &dyn ServerCertVerifier, shown: &Shown<'_>) -> Result<(), Fault> {
        let Shown { leaf, intermediates, host, now } = *shown;
        let outcome = webpki.verify_server_cert(leaf, intermediates, host, &[], now);
        let fault = outcome.err().map(|error| Fault::from(&error));
        // rustls checks the name last, so that fault means that all else has passed.
        let fault =
            fault.filter(|it| !(self.skips_host_name && matches!(it, Fault::WrongHost { .. })));
        let Ok((leaf, intermediates)) = shown.parse() else { return fault.map_or(Ok(()), Err) };

        let chain = || std::iter::once(&leaf).chain(&intermediates);
        let old_form = leaf.old_form_as_leaf().map(|details| Fault::OldForm { details });
        let fault = match fault {
            None => x509::lacking_key(leaf.key(), &self.algorithms).map(Fault::Lacking),
            Some(fault @ Fault::BadSignature) => x509::lacking_in_chain(chain(), &self.algorithms)
                .map(Fault::Lacking)
                .or(Some(fault)),
            Some(fault @ Fault::Other { .. }) => {
                let lacking = x509::lacking_in_chain(chain(), &self.algorithms).map(Fault::Lacking);
                lacking.or(old_form).or(Some(fault))
            }
            Some(Fault::WrongHost { .. }) if leaf.lacks_alternative_names() => old_form,
            // rustls would list the names as its own types.
            Some(fault @ Fault::WrongHost { .. }) => {
                let ours = x509::check_host(&leaf, host).err();
                ours.filter(|it| matches!(it, Fault::WrongHost { .. })).or(Some(fault))
            }
            fault => fault,
        };
        fault.map_or(Ok(()), Err)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            self.check(roots, &Shown { leaf, intermediates, host, now })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.roots.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms);
        }
        let mapping = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = mapping.flat_map(|(_, algorithms)| *algorithms).copied();
        let leaf = Certificate::parse(leaf)?;
        x509::verify_with_any(algorithms, leaf.key(), message, signed.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.roots.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms);
        }
        let key = Certificate::parse(leaf)?.key().to_der().map_err(Fault::from)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
