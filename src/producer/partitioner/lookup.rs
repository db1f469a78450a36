//! Where a key's records are, for those who read them.

use super::hash;
use crate::Client;
use crate::config::KeyHash;
use crate::error::Result;

impl Client {
    /// The partition of `topic` to which the `partitioner` property sends this key, or `None` if
    /// the key plays no part in that. Records from before the topic was grown may be in another.
    /// Cancel-safe.
    pub async fn partition_of_key(&self, topic: &str, key: &[u8]) -> Result<Option<i32>> {
        let (count, rule) = (self.partition_count(topic).await?, self.config().producer.key_hash);
        let has_key = !key.is_empty() || rule != KeyHash::Crc32;
        Ok(hash::partition(rule, key, count as u32).filter(|_| has_key).map(|index| index as i32))
    }
}
