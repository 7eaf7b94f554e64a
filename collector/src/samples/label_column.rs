//! An Arrow column of texts that repeat, mostly from one row to the next.

use arrow_array::StringViewArray;
use arrow_array::builder::make_view;

use crate::interner::Interner;

#[derive(Default)]
pub struct LabelColumn {
    distinct: Interner,
    current: Option<u32>,
    rows: Vec<Option<u32>>,
}

impl LabelColumn {
    #[inline]
    pub fn current(&self) -> Option<&[u8]> {
        self.current.map(|entry| self.distinct.get(entry))
    }

    #[inline]
    pub fn set(&mut self, label: Option<&[u8]>) {
        if self.current() != label {
            self.current = label.map(|label| self.distinct.intern(0, label));
        }
    }

    /// Adds a row with the label that was set last.
    #[inline]
    pub fn push(&mut self) {
        self.rows.push(self.current);
    }

    pub fn finish(self) -> StringViewArray {
        let (mut texts, mut entries) = (Vec::new(), Vec::new());
        for label in self.distinct.iter().map(String::from_utf8_lossy) {
            entries.push(make_view(label.as_bytes(), 0, texts.len() as u32));
            texts.extend_from_slice(label.as_bytes());
        }
        let views: Vec<u128> =
            self.rows.iter().map(|row| row.map_or(0, |entry| entries[entry as usize])).collect();
        let present = self.rows.contains(&None).then(|| self.rows.iter().map(Option::is_some).collect());
        StringViewArray::new(views.into(), vec![texts.into()], present)
    }
}
