//! What the vision tower made of recent pictures, so that it need not encode them again.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::limits::TOWER_CACHE_BYTES;

/// Whose request it was, and the hash of an image or of a pair of frames.
pub(crate) type Key = (u64, String);

/// The images and pairs of frames that a model has been shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TowerUse {
    /// Those that went through the vision tower.
    pub encoded: usize,
    /// Those whose output was still there.
    pub reused: usize,
}

#[derive(Default)]
pub(crate) struct TowerCache {
    /// The last is the one most recently used.
    rows: IndexMap<Key, Arc<[f32]>>,
    bytes: usize,
    pub usage: TowerUse,
}

impl TowerCache {
    pub fn get(&mut self, key: &Key) -> Option<Arc<[f32]>> {
        let index = self.rows.get_index_of(key)?;
        let last = self.rows.len() - 1;
        self.rows.move_index(index, last);
        Some(Arc::clone(&self.rows[last]))
    }

    /// The key is new. A backend's failure may pass, so output that is not finite is not kept.
    pub fn insert(&mut self, key: Key, rows: &Arc<[f32]>) {
        if rows.iter().any(|value| !value.is_finite()) {
            return;
        }
        self.bytes += size_of_val(&**rows);
        self.rows.insert(key, Arc::clone(rows));
        while self.bytes > TOWER_CACHE_BYTES {
            self.bytes -= self.rows.shift_remove_index(0).map_or(0, |(_, oldest)| size_of_val(&*oldest));
        }
    }

    pub fn clear(&mut self) {
        *self = Self { usage: self.usage, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_first_and_nothing_broken_stays() {
        let mut cache = TowerCache::default();
        let key = |name: &str| (0, name.to_owned());
        let half: Arc<[f32]> = vec![1.0; TOWER_CACHE_BYTES / 8].into();
        cache.insert(key("a"), &half);
        cache.insert(key("b"), &half);
        assert!(cache.get(&key("a")).is_some());
        cache.insert(key("c"), &half);
        cache.insert(key("d"), &[f32::NAN].into());
        assert_eq!(
            ["a", "b", "c", "d"].map(|name| cache.get(&key(name)).is_some()),
            [true, false, true, false]
        );
    }
}
