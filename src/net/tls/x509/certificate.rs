//! One certificate, and the checks that need no other.

use rustls::pki_types::UnixTime;
use x509_cert::Version;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::Decode;
use x509_cert::der::asn1::{BitString, ObjectIdentifier};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5280 as oid;
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::name::Name;
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use super::Fault;
use super::signature::Signed;

const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");

/// The extensions that are checked, and so may be critical.
const CHECKED: [ObjectIdentifier; 6] = [
    oid::ID_CE_BASIC_CONSTRAINTS,
    oid::ID_CE_KEY_USAGE,
    oid::ID_CE_EXT_KEY_USAGE,
    oid::ID_CE_SUBJECT_ALT_NAME,
    oid::ID_CE_NAME_CONSTRAINTS,
    NETSCAPE_TYPE,
];

/// These may be critical too. The client asks for no policy, so any that is stated will do.
const POLICIES: [ObjectIdentifier; 3] =
    [oid::ID_CE_CERTIFICATE_POLICIES, oid::ID_CE_POLICY_MAPPINGS, oid::ID_CE_INHIBIT_ANY_POLICY];

#[derive(Debug, Clone)]
pub(in crate::net::tls) struct Certificate {
    parsed: CertificateInner<Raw>,
    signed: Signed,
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.signed == other.signed
    }
}

impl Certificate {
    pub(in crate::net::tls) fn parse(der: &[u8]) -> Result<Self, Fault> {
        let parsed = CertificateInner::<Raw>::from_der(der)?;
        let fields = parsed.tbs_certificate();
        let is_consistent = fields.signature() == parsed.signature_algorithm()
            && (fields.version() == Version::V3 || fields.extensions().is_none());
        let signed = Signed::new(der, parsed.signature_algorithm(), parsed.signature())?;
        if is_consistent { Ok(Self { parsed, signed }) } else { Err(Fault::Unreadable) }
    }

    pub(super) fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.parsed.tbs_certificate()
    }

    pub(super) fn signed(&self) -> &Signed {
        &self.signed
    }

    pub(in crate::net::tls) fn subject(&self) -> &Name {
        self.fields().subject()
    }

    pub(in crate::net::tls) fn issuer(&self) -> &Name {
        self.fields().issuer()
    }

    pub(in crate::net::tls) fn key(&self) -> &SubjectPublicKeyInfoOwned {
        self.fields().subject_public_key_info()
    }

    pub(in crate::net::tls) fn is_self_issued(&self) -> bool {
        self.subject() == self.issuer()
    }

    /// Its subject, fit to be shown in an error.
    pub(super) fn label(&self) -> String {
        self.subject().to_string().chars().take(100).flat_map(char::escape_debug).collect()
    }

    /// One that is there twice, or does not parse, is a fault.
    pub(super) fn extension<T>(&self) -> Result<Option<T>, Fault>
    where
        T: for<'a> Decode<'a> + AssociatedOid,
    {
        let found = self.fields().get_extension::<T>().map_err(|_| Fault::Unreadable)?;
        Ok(found.map(|(_is_critical, value)| value))
    }

    fn extensions(&self) -> impl Iterator<Item = &Extension> {
        self.fields().extensions().into_iter().flatten()
    }

    pub(super) fn alternative_names(&self) -> Result<Option<Vec<GeneralName>>, Fault> {
        Ok(self.extension::<SubjectAltName>()?.map(|names| names.0))
    }

    pub(in crate::net::tls) fn check_dates(&self, now: UnixTime) -> Result<(), Fault> {
        let validity = self.fields().validity();
        let (start, end) = (validity.not_before, validity.not_after);
        if now.as_secs() < start.to_unix_duration().as_secs() {
            Err(Fault::NotValidYet { details: format!("{} starts at {start}", self.label()) })
        } else if now.as_secs() >= end.to_unix_duration().as_secs() {
            Err(Fault::Expired { details: format!("{} ended at {end}", self.label()) })
        } else {
            Ok(())
        }
    }

    /// What holds for every certificate in a broker's chain.
    pub(super) fn check_extensions(&self, is_anchor: bool) -> Result<(), Fault> {
        // A demand for explicit policies cannot be met, but an anchor's is ignored by Java too.
        let is_understood = |id: &ObjectIdentifier| {
            CHECKED.contains(id)
                || POLICIES.contains(id)
                || (is_anchor && *id == oid::ID_CE_POLICY_CONSTRAINTS)
        };
        if let Some(unknown) = self.extensions().find(|e| e.critical && !is_understood(&e.extn_id))
        {
            return Err(Fault::UnknownCriticalExtension { oid: unknown.extn_id.to_string() });
        }
        self.extension::<BasicConstraints>()?;
        self.extension::<NameConstraints>()?;
        self.extension::<SubjectKeyIdentifier>()?;
        self.extension::<AuthorityKeyIdentifier>()?;
        self.alternative_names()?;
        match self.extension::<ExtendedKeyUsage>()? {
            Some(purposes) if !purposes.0.contains(&oid::ID_KP_SERVER_AUTH) => {
                Err(Fault::NotForServers(self.label()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_may_serve(&self) -> Result<(), Fault> {
        const SERVER_BIT: u8 = 0x40;
        let has_usage = self.extension::<KeyUsage>()?.is_none_or(|usage| {
            usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
        });
        let has_type = self.extensions().filter(|e| e.extn_id == NETSCAPE_TYPE).all(|e| {
            BitString::from_der(e.extn_value.as_bytes())
                .is_ok_and(|bits| bits.raw_bytes().first().is_some_and(|b| b & SERVER_BIT != 0))
        });
        if has_usage && has_type { Ok(()) } else { Err(Fault::NotForServers(self.label())) }
    }

    /// `cas_below` counts the CAs between this one and the broker's certificate.
    pub(super) fn check_may_issue(&self, is_anchor: bool, cas_below: usize) -> Result<(), Fault> {
        let (constraints, usage) =
            (self.extension::<BasicConstraints>()?, self.extension::<KeyUsage>()?);
        // A root from before extensions cannot say that it is a CA.
        let is_old_root = self.fields().version() == Version::V1 && self.is_self_issued();
        let is_ca = match &constraints {
            Some(constraints) => constraints.ca,
            None => is_anchor && (is_old_root || usage.is_some()),
        };
        if !is_ca || usage.is_some_and(|usage| !usage.key_cert_sign()) {
            return Err(Fault::NotACa(self.label()));
        }
        match constraints.and_then(|constraints| constraints.path_len_constraint) {
            Some(most) if cas_below > most.into() => Err(Fault::PathTooLong(self.label())),
            _ => Ok(()),
        }
    }

    /// Whether `issuer` fits what this certificate says about the one that signed it, if anything.
    pub(super) fn may_be_issued_by(&self, issuer: &Self) -> Result<bool, Fault> {
        let Some(named) = self.extension::<AuthorityKeyIdentifier>()? else { return Ok(true) };
        let key_ids = named.key_identifier.zip(issuer.extension::<SubjectKeyIdentifier>()?);
        let serial = issuer.fields().serial_number().as_bytes();
        let is_other_name = |name: &GeneralName| matches!(name, GeneralName::DirectoryName(n) if n != issuer.issuer());
        Ok(key_ids.is_none_or(|(named, actual)| named == actual.0)
            && named.authority_cert_serial_number.is_none_or(|named| named.as_bytes() == serial)
            && !named.authority_cert_issuer.iter().flatten().any(is_other_name))
    }

    /// What rustls refuses in it, wherever it stands in a chain, though Java and OpenSSL do not.
    pub(in crate::net::tls) fn old_form(&self) -> Option<&'static str> {
        let is_policy = |e: &Extension| e.critical && POLICIES.contains(&e.extn_id);
        if self.fields().version() != Version::V3 {
            Some("it is not X.509 v3")
        } else if self.extensions().any(is_policy) {
            Some("it has critical policies")
        } else if self.constrains_subjects() {
            Some("a CA constrains subjects' names")
        } else {
            self.signed.is_pss().then_some("its RSA-PSS parameters are unusual")
        }
    }

    fn constrains_subjects(&self) -> bool {
        let constraints = self.extension::<NameConstraints>().into_iter().flatten();
        let lists = constraints.flat_map(|it| [it.permitted_subtrees, it.excluded_subtrees]);
        lists.flatten().flatten().any(|tree| matches!(tree.base, GeneralName::DirectoryName(_)))
    }

    /// As [`old_form`](Self::old_form), for the broker's own certificate.
    pub(in crate::net::tls) fn old_form_as_leaf(&self) -> Option<&'static str> {
        let is_ca = matches!(self.extension::<BasicConstraints>(), Ok(Some(it)) if it.ca);
        (self.old_form())
            .or(is_ca.then_some("it is a CA's"))
            .or(self.lacks_alternative_names().then_some("it has no alternative name"))
    }

    pub(in crate::net::tls) fn lacks_alternative_names(&self) -> bool {
        self.alternative_names() == Ok(None)
    }
}

/// For comparing names that may have been encoded with other kinds of string, or in another case.
pub(in crate::net::tls) fn name_as_text(name: &impl ToString) -> String {
    name.to_string().to_lowercase()
}
