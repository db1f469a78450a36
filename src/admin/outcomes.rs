//! A result for each item of a call.

use std::borrow::Borrow;

use crate::error::{Error, Result};

/// The result for each item of an admin call, in the order in which the items were given. An item
/// given twice appears once.
#[derive(Debug, Clone)]
#[must_use = "an item may have failed: call `all`, or look at each"]
pub struct Outcomes<K, V = ()>(pub(super) Vec<(K, Result<V>)>);

impl<K, V> Outcomes<K, V> {
    /// Every value, or the first error.
    pub fn all(self) -> Result<Vec<V>> {
        self.0.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// The result for one item.
    pub fn get<Q: PartialEq + ?Sized>(&self, item: &Q) -> Option<&Result<V>>
    where
        K: Borrow<Q>,
    {
        self.iter().find(|(key, _)| key.borrow() == item).map(|(_, outcome)| outcome)
    }

    /// Each item with its result.
    pub fn iter(&self) -> std::slice::Iter<'_, (K, Result<V>)> {
        self.0.iter()
    }

    pub(super) fn map_errors(self, change: impl Fn(Error) -> Error) -> Self {
        Self(self.into_iter().map(|(item, outcome)| (item, outcome.map_err(&change))).collect())
    }
}

impl<K, V> IntoIterator for Outcomes<K, V> {
    type Item = (K, Result<V>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, K, V> IntoIterator for &'a Outcomes<K, V> {
    type Item = &'a (K, Result<V>);
    type IntoIter = std::slice::Iter<'a, (K, Result<V>)>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
