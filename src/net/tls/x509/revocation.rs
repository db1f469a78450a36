//! Revocation lists, for the chains that rustls does not take.

use std::time::Duration;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::UnixTime;
use x509_cert::certificate::Raw;
use x509_cert::crl::{CertificateList, TbsCertList};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::KeyUsage;
use x509_cert::time::Time;

use super::signature::Signed;
use super::{Certificate, Fault};

#[derive(Debug)]
pub(in crate::net::tls) struct RevocationList {
    fields: TbsCertList<Raw>,
    signed: Signed,
}

impl RevocationList {
    pub(in crate::net::tls) fn parse(der: &[u8]) -> Result<Self, Fault> {
        let list = CertificateList::<Raw>::from_der(der)?;
        let signed = Signed::new(der, &list.signature_algorithm, &list.signature)?;
        Ok(Self { fields: list.tbs_cert_list, signed })
    }

    /// As the time since 1970.
    pub(in crate::net::tls) fn issued(&self) -> Duration {
        self.fields.this_update.to_unix_duration()
    }

    fn is_current(&self, now: UnixTime) -> bool {
        let has_come = |time: Time| time.to_unix_duration().as_secs() <= now.as_secs();
        has_come(self.fields.this_update) && !self.fields.next_update.is_some_and(has_come)
    }

    /// A critical extension narrows a list to some certificates, or to the latest changes.
    fn is_whole(&self) -> bool {
        !self.fields.crl_extensions.iter().flatten().any(|extension| extension.critical)
    }
}

pub(super) fn check(
    leaf: &Certificate,
    issuer: &Certificate,
    lists: &[Result<RevocationList, Fault>],
    algorithms: &WebPkiSupportedAlgorithms,
    now: UnixTime,
) -> Result<(), Fault> {
    let may_revoke = issuer.extension::<KeyUsage>()?.is_none_or(|usage| usage.crl_sign());
    let is_issuers = |list: &&RevocationList| {
        list.fields.issuer == *leaf.issuer() && list.signed.verify(issuer.key(), algorithms).is_ok()
    };
    let has_unread = lists.iter().any(Result::is_err);
    let lists = Vec::from_iter(lists.iter().flatten().filter(is_issuers));
    let mut revoked = lists.iter().flat_map(|list| &list.fields.revoked_certificates).flatten();
    if revoked.any(|entry| entry.serial_number == *leaf.fields().serial_number()) {
        Err(Fault::Revoked)
    } else if may_revoke && lists.iter().any(|list| list.is_whole() && list.is_current(now)) {
        Ok(())
    } else if has_unread || lists.iter().any(|list| !list.is_whole() && list.is_current(now)) {
        Err(Fault::Unreadable)
    } else {
        Err(Fault::NoCurrentRevocationList)
    }
}
