//! Numbers byte strings in order of first sight, without an allocation for each.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Clone, Copy)]
struct Entry {
    start: usize,
    len: u32,
    scope: u32,
}

/// Equal bytes in different scopes get different numbers.
#[derive(Clone, Default)]
pub struct Interner {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Each number with its hash, so that growing does not read every key again.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

/// The table reads both the highest and the lowest bits.
#[inline]
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Interner {
    #[inline(always)]
    fn hash(&self, scope: u32, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write_u32(scope);
        hasher.write(key);
        hasher.finish() as u32
    }

    #[inline(always)]
    pub fn find(&self, scope: u32, key: &[u8]) -> Option<u32> {
        let hash = self.hash(scope, key);
        let is_key =
            |&(id, other): &(u32, u32)| other == hash && self.scope(id) == scope && self.get(id) == key;
        self.table.find(widened(hash), is_key).map(|&(id, _)| id)
    }

    pub fn intern(&mut self, scope: u32, key: &[u8]) -> u32 {
        self.find(scope, key).unwrap_or_else(|| self.add(scope, key))
    }

    /// Adds a key that is known to be absent.
    pub fn add(&mut self, scope: u32, key: &[u8]) -> u32 {
        let (id, hash) = (self.entries.len() as u32, self.hash(scope, key));
        self.entries.push(Entry { start: self.bytes.len(), len: key.len() as u32, scope });
        self.bytes.extend_from_slice(key);
        self.table.insert_unique(widened(hash), (id, hash), |&(_, hash)| widened(hash));
        id
    }

    #[inline]
    pub fn get(&self, id: u32) -> &[u8] {
        let entry = self.entries[id as usize];
        &self.bytes[entry.start..][..entry.len as usize]
    }

    #[inline]
    pub fn scope(&self, id: u32) -> u32 {
        self.entries[id as usize].scope
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len() as u32).map(|id| self.get(id))
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.len() * (size_of::<Entry>() + 2 * size_of::<(u32, u32)>())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.table.clear();
    }
}
