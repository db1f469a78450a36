//! PKCS#7 bundles of certificates (`.p7b`), as Windows CAs hand them out.

use rustls::pki_types::CertificateDer;
use yasna::{ASN1Result, BERReader, Tag};

/// `None` if the bytes are no such bundle.
pub(super) fn certificates(der: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let content = yasna::parse_ber(der, |reader| {
        reader.read_sequence(|fields| {
            let _kind = fields.next().read_oid()?;
            fields.next().read_tagged(Tag::context(0), signed_data)
        })
    });
    Some(content.ok()?.into_iter().map(Into::into).collect())
}

fn signed_data(reader: BERReader<'_, '_>) -> ASN1Result<Vec<Vec<u8>>> {
    reader.read_sequence(|fields| {
        for _version_hashes_and_content in 0..3 {
            fields.next().read_der()?;
        }
        let certificates = (fields.next())
            .read_tagged_implicit(Tag::context(0), |set| set.collect_set_of(|it| it.read_der()))?;
        while fields.read_optional(|field| field.read_der())?.is_some() {}
        Ok(certificates)
    })
}
