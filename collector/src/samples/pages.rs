//! A column's pages, unpacked by one zstd context for each thread.
//!
//! The `parquet` crate makes two contexts for each column of each row group. Each asks the processor what it
//! can do, which in a virtual machine takes longer than reading a small column.

use std::cell::RefCell;
use std::fs::File;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::bulk::Decompressor;
use zstd::zstd_safe::get_frame_content_size;

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub fn foreign() -> ParquetError {
    ParquetError::General("it is not laid out as the collector writes its files".into())
}

pub struct Pages {
    packed: SerializedPageReader<File>,
    /// Of all the pages, so that a damaged one cannot ask for any amount of memory.
    most_bytes: u64,
}

impl Pages {
    pub fn open(file: &Arc<File>, group: &RowGroupMetaData, column: usize) -> Result<Self> {
        let chunk =
            group.column(column).clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        let packed = SerializedPageReader::new(file.clone(), &chunk, group.num_rows().try_into()?, None)?;
        Ok(Self { packed, most_bytes: chunk.uncompressed_size().try_into()? })
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.packed.get_next_page()? else { return Ok(None) };
        let (Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) = &mut page else {
            return Err(foreign());
        };
        let size = get_frame_content_size(buf).ok().flatten().filter(|&size| size <= self.most_bytes);
        let size = size.ok_or_else(foreign)? as usize;
        *buf = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(buf, size))?.into();
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.packed.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.packed.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
