//! What makes it safe to repeat a submit.

use leasehold_engine::{RequestId, Sent};
use leasehold_model::{Refusal, check_name};
use leasehold_record::RequestKey;
use sha2::{Digest, Sha256};

/// A client's name for a submit, with a hash of what it asked for.
pub struct RequestName {
    id: Box<str>,
    digest: u64,
    sent: Sent,
}

impl RequestName {
    /// `parts` are the request's content. Those of two operations must differ.
    pub fn new<'a>(id: &str, sent: Sent, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, Refusal> {
        check_name("a request id", id)?;
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let hash = hash.finalize();
        Ok(Self { id: id.into(), digest: u64::from_le_bytes(std::array::from_fn(|byte| hash[byte])), sent })
    }

    pub(super) fn for_tenant(self, tenant: &str) -> RequestId {
        RequestId {
            key: RequestKey { tenant: tenant.into(), id: self.id },
            digest: self.digest,
            sent: self.sent,
        }
    }
}
