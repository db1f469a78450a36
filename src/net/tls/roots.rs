//! Whom the client trusts.

use std::cmp::Reverse;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, TrustAnchor};

use super::Tls;
use super::material::Wanted;
use super::x509::{Authorities, Certificate, RevocationList};
use crate::error::{Error, Result};

/// At least one of the two is there.
#[derive(Debug)]
pub(super) struct Roots {
    /// The system's store, and those of the named CAs that are in Mozilla's list: a file is often
    /// a copy of that store. They sign for anyone, so only the public web's rules apply to them.
    pub(super) public: Option<Arc<WebPkiServerVerifier>>,
    pub(super) private: Option<PrivateRoots>,
}

/// The same certificates, for rustls's check and for milena's own.
#[derive(Debug)]
pub(super) struct PrivateRoots {
    pub(super) webpki: Arc<WebPkiServerVerifier>,
    pub(super) authorities: Authorities,
}

impl Roots {
    pub(super) fn load(settings: &Tls, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let (mut public, mut private) = (RootCertStore::empty(), RootCertStore::empty());
        let mut trusted = Vec::new();
        for (certificate, anchor) in named_certificates(settings)? {
            let has_its_key = |root: &TrustAnchor<'_>| {
                root.subject_public_key_info == anchor.subject_public_key_info
            };
            if webpki_roots::TLS_SERVER_ROOTS.iter().any(has_its_key) {
                public.roots.push(anchor);
            } else {
                private.roots.push(anchor);
                trusted.extend(Certificate::parse(&certificate));
            }
        }
        if settings.trusts_system || settings.trusted.is_empty() {
            add_system_roots(&mut public)?;
        }

        let lists = revocation_lists(settings)?.into_iter();
        let mut lists = Vec::from_iter(lists.map(|der| (RevocationList::parse(&der), der)));
        // rustls looks only at the first list of an issuer.
        lists.sort_by_key(|(parsed, _)| Reverse(parsed.as_ref().ok().map(RevocationList::issued)));
        let (parsed_lists, lists): (Vec<_>, Vec<_>) = lists.into_iter().unzip();
        let verifier = |roots: RootCertStore| {
            let builder = (!roots.is_empty()).then(|| {
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                    .only_check_end_entity_revocation()
                    .enforce_revocation_expiration()
                    .with_crls(lists.clone())
            });
            builder.map(|builder| builder.build()).transpose().map_err(|cause| {
                Error::config("the trusted certificates or revocation lists are unusable")
                    .caused_by(cause)
            })
        };
        let parsed_lists = (!lists.is_empty()).then_some(parsed_lists);
        let authorities =
            Authorities::new(trusted, parsed_lists, provider.signature_verification_algorithms);
        Ok(Self {
            public: verifier(public)?,
            private: verifier(private)?.map(|webpki| PrivateRoots { webpki, authorities }),
        })
    }
}

fn named_certificates(
    settings: &Tls,
) -> Result<Vec<(CertificateDer<'static>, TrustAnchor<'static>)>> {
    let mut named = Vec::new();
    for material in &settings.trusted {
        let (contents, before) = (material.open(Wanted::Certificates)?, named.len());
        for certificate in [contents.certificates, contents.other_certificates].concat() {
            let anchor = webpki::anchor_from_trusted_cert(&certificate).map(|it| it.to_owned());
            named.extend(anchor.map(|anchor| (certificate, anchor)));
        }
        if named.len() == before {
            return Err(Error::config(format!("{material} holds no certificate to trust")));
        }
    }
    Ok(named)
}

fn revocation_lists(settings: &Tls) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let mut all = Vec::new();
    for material in &settings.revocations {
        let lists = material.open(Wanted::Revocations)?.revocations;
        if lists.is_empty() {
            return Err(Error::config(format!("{material} holds no revocation list")));
        }
        if let Some(cause) =
            lists.iter().find_map(|it| webpki::BorrowedCertRevocationList::from_der(it).err())
        {
            return Err(Error::config(format!(
                "{material} has a revocation list that is damaged, or not of version 2 ({cause})"
            ))
            .advise("OpenSSL writes that version when its CA has a crlnumber file"));
        }
        all.extend(lists);
    }
    Ok(all)
}

fn add_system_roots(roots: &mut RootCertStore) -> Result<()> {
    let (usable, _) =
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if usable > 0 {
        return Ok(());
    }
    // If the environment names a trust store, do not fall back to the built-in roots.
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if let Some(name) = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find(is_set) {
        return Err(Error::config(format!("{name} leads to no certificate to trust")));
    }
    roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    Ok(())
}
