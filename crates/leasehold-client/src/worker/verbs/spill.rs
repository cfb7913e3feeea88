//! A file without a name, for the saved values that an attempt does not keep in memory.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use leasehold_model::Json;

/// Room is given out in powers of two and used again, so a checkpoint that is saved for ever does not grow the file.
pub(super) struct Spill {
    file: File,
    end: u64,
    /// The offsets of unused room, by its size.
    free: BTreeMap<usize, Vec<u64>>,
}

#[derive(Clone, Copy)]
pub(super) struct Extent {
    offset: u64,
    length: usize,
}

impl Spill {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join(format!("leasehold-{:032x}.values", rand::random::<u128>()));
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self { file, end: 0, free: BTreeMap::new() })
    }

    pub fn write(&mut self, value: &Json) -> io::Result<Extent> {
        let length = value.as_str().len();
        let room = length.next_power_of_two();
        let offset = self.free.get_mut(&room).and_then(Vec::pop).unwrap_or_else(|| {
            self.end += room as u64;
            self.end - room as u64
        });
        let extent = Extent { offset, length };
        self.file.write_all_at(value.as_str().as_bytes(), offset).inspect_err(|_| self.free(extent))?;
        Ok(extent)
    }

    pub fn read(&self, Extent { offset, length }: Extent) -> io::Result<Json> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Json::from_text(String::from_utf8(bytes).map_err(io::Error::other)?)?)
    }

    pub fn free(&mut self, Extent { offset, length }: Extent) {
        self.free.entry(length.next_power_of_two()).or_default().push(offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_used_again_and_the_file_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let mut spill = Spill::create(folder.path()).unwrap();
        let text = |length| Json::from_value(&"x".repeat(length)).unwrap();
        let kept = spill.write(&text(700)).unwrap();
        for length in 600..1000 {
            let extent = spill.write(&text(length)).unwrap();
            assert_eq!(spill.read(extent).unwrap(), text(length));
            spill.free(extent);
        }
        assert_eq!((spill.end, spill.read(kept).unwrap()), (2048, text(700)));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
