//! X.509 certificates. A PEM file may hold a private key too; nothing of it leaves this module.

use jiff::Timestamp;
use x509_cert::der::Decode;

pub struct Summary {
    pub common_name: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

pub fn parse(pem_text: &[u8]) -> Result<Vec<Summary>, &'static str> {
    let blocks = pem::parse_many(pem_text).map_err(|_| "it is not PEM")?;
    let mut found = Vec::new();
    for block in blocks.iter().filter(|block| block.tag() == "CERTIFICATE") {
        found.extend(summary(block.contents()));
    }
    if found.is_empty() {
        return Err("it holds no readable certificate");
    }
    Ok(found)
}

/// Whether it has a certificate at all. Go reads some that our own parser refuses.
pub fn is_present(pem_text: &[u8]) -> bool {
    let is_sequence = |block: &pem::Pem| block.tag() == "CERTIFICATE" && block.contents().starts_with(&[0x30]);
    pem::parse_many(pem_text).is_ok_and(|blocks| blocks.iter().any(is_sequence))
}

/// Why this is not the private key of the first certificate in `certificate_pem`, if it is not.
pub fn key_fault(key_pem: &[u8], certificate_pem: &[u8]) -> Option<&'static str> {
    let blocks = pem::parse_many(key_pem).unwrap_or_default();
    let Some(key) = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")) else {
        return Some("it holds no private key");
    };
    let chain = pem::parse_many(certificate_pem).ok()?;
    let leaf = chain.iter().find(|block| block.tag() == "CERTIFICATE")?;
    let leaf = x509_cert::Certificate::from_der(leaf.contents()).ok()?;
    let public = leaf
        .tbs_certificate()
        .subject_public_key_info()
        .subject_public_key
        .raw_bytes();
    // An RSA or EC key has its public half inside. One that is too short for that cannot be compared.
    let sample = public.get(16..48).filter(|_| key.contents().len() > 110)?;
    let belongs = key.contents().windows(sample.len()).any(|part| part == sample);
    (!belongs).then_some("its private key is not that of the certificate")
}

fn summary(der: &[u8]) -> Option<Summary> {
    let certificate = x509_cert::Certificate::from_der(der).ok()?;
    let body = certificate.tbs_certificate();
    Some(Summary {
        common_name: common_name(body.subject()).unwrap_or_default(),
        not_before: timestamp(body.validity().not_before)?,
        not_after: timestamp(body.validity().not_after).unwrap_or(Timestamp::MAX),
    })
}

/// The common name that a certificate signing request asks for.
pub fn requested_name(pem_text: &[u8]) -> Option<String> {
    let block = pem::parse(pem_text).ok()?;
    let request = x509_cert::request::CertReq::from_der(block.contents()).ok()?;
    common_name(&request.info.subject)
}

pub fn has_private_key(pem_text: &[u8]) -> bool {
    let blocks = pem::parse_many(pem_text).unwrap_or_default();
    blocks.iter().any(|block| block.tag().ends_with("PRIVATE KEY"))
}

fn common_name(subject: &x509_cert::name::Name) -> Option<String> {
    let subject = subject.to_string();
    let name = subject.split(',').find_map(|part| part.strip_prefix("CN="));
    name.map(Into::into)
}

fn timestamp(time: x509_cert::time::Time) -> Option<Timestamp> {
    let seconds = time.to_unix_duration().as_secs().try_into().ok()?;
    Timestamp::from_second(seconds).ok()
}
