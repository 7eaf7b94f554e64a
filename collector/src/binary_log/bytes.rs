//! Fields at offsets that the file itself gives, and so may lie anywhere.

use std::rc::Rc;

/// Windows' own limit on each part of a counter path.
const MAX_NAME_CHARS: usize = 1024;

/// What is wrong with a record, in words.
#[derive(Debug, PartialEq)]
pub struct Damage(pub &'static str);

const OUT_OF_BOUNDS: Damage = Damage("a length or an offset points outside its record");

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl Bytes<'_> {
    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn from(self, at: usize) -> Result<Self, Damage> {
        self.0.get(at..).map(Self).ok_or(OUT_OF_BOUNDS)
    }

    pub fn part(self, at: usize, length: usize) -> Result<Self, Damage> {
        self.from(at)?.0.get(..length).map(Self).ok_or(OUT_OF_BOUNDS)
    }

    /// The structure at `at` that begins with its own length. That is at least `least`, so a walk moves on.
    pub fn structure(self, at: usize, least: usize) -> Result<Self, Damage> {
        let length = self.from(at)?.size(0)?;
        if length < least { Err(OUT_OF_BOUNDS) } else { self.part(at, length) }
    }

    pub fn array<const N: usize>(self, at: usize) -> Result<[u8; N], Damage> {
        self.from(at)?.0.first_chunk().copied().ok_or(OUT_OF_BOUNDS)
    }

    pub fn u16(self, at: usize) -> Result<u16, Damage> {
        self.array(at).map(u16::from_le_bytes)
    }

    pub fn u32(self, at: usize) -> Result<u32, Damage> {
        self.array(at).map(u32::from_le_bytes)
    }

    pub fn i32(self, at: usize) -> Result<i32, Damage> {
        self.array(at).map(i32::from_le_bytes)
    }

    pub fn i64(self, at: usize) -> Result<i64, Damage> {
        self.array(at).map(i64::from_le_bytes)
    }

    /// A length, an offset or a count, in 32 bits.
    pub fn size(self, at: usize) -> Result<usize, Damage> {
        self.u32(at).map(|size| size as usize)
    }

    /// UTF-16 up to a NUL or the end.
    pub fn name(self, at: usize) -> Result<Rc<str>, Damage> {
        let units = self.from(at)?.0.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
        let units: Vec<u16> = units.take_while(|&unit| unit != 0).take(MAX_NAME_CHARS + 1).collect();
        if units.len() > MAX_NAME_CHARS {
            return Err(Damage("a name is longer than 1,024 characters"));
        }
        Ok(String::from_utf16_lossy(&units).into())
    }
}
